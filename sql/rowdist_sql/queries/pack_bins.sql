-- One row per source row, with one integer per column block that packs the block's bin indices.
SELECT {blocks} FROM (SELECT {cells} FROM {relation}) AS cells
