-- One row per stored result whose key equals a staged key under the table's collation.
SELECT {exact} FROM {table} AS earlier
JOIN (SELECT DISTINCT {collated} AS rowdist_hash FROM {stage}) AS staged
ON rowdist_hash = {collated}
