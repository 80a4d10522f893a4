-- One row per stored result whose key equals a staged key under the table's collation.
SELECT {exact} FROM {table} WHERE ({keys}) IN (SELECT {keys} FROM {stage})
