-- Deletes the results of earlier runs whose keys are in the staging table. No result rows.
-- LONGTEXT cannot be indexed, so the keys are joined by their hashes.
DELETE earlier FROM {table} AS earlier
JOIN (SELECT DISTINCT {exact} AS rowdist_hash FROM {stage}) AS staged
ON rowdist_hash = {exact}
