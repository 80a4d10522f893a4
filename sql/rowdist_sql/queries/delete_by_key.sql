-- Deletes the results of earlier runs whose keys are in the staging table. No result rows.
DELETE FROM {table} WHERE ({keys}) IN (SELECT {keys} FROM {stage})
