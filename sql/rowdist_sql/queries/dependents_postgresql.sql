-- One row per view, foreign key, partition or parent table that depends on the table :table.
WITH target AS (SELECT to_regclass(:table) AS oid)
SELECT pg_describe_object(classid, objid, 0) FROM pg_depend AS dependency, target
WHERE refclassid = 'pg_class'::regclass AND refobjid = target.oid AND deptype = 'n'
    AND NOT EXISTS ( -- the table's own constraints and policies are dropped with it
        SELECT FROM pg_depend AS owned
        WHERE (owned.classid, owned.objid, owned.refobjid) = (dependency.classid, dependency.objid, target.oid)
            AND owned.deptype IN ('a', 'i')
    )
UNION
SELECT (CASE WHEN inhparent = oid THEN inhrelid ELSE inhparent END)::regclass::text
FROM pg_inherits, target WHERE oid IN (inhparent, inhrelid)
