-- One row: the number of staged keys that are distinct under the table's collation, which the
-- staging table shares.
SELECT count(DISTINCT {collated}) FROM {stage}
