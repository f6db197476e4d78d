CREATE DATABASE IF NOT EXISTS tidb_cdc;
CREATE TABLE tidb_cdc.spanfeed_position (feed VARBINARY(255) NOT NULL, table_id BIGINT NOT NULL, version INT NOT NULL, ts BIGINT UNSIGNED NOT NULL, name VARBINARY(1024) NULL, PRIMARY KEY (table_id, feed)) ENGINE = InnoDB;
CREATE TABLE tidb_cdc.spanfeed_position_block (feed VARBINARY(255) NOT NULL, table_id BIGINT NOT NULL, block BIGINT NOT NULL, ts BIGINT UNSIGNED NOT NULL, bits VARBINARY(256) NOT NULL, PRIMARY KEY (table_id, feed, block)) ENGINE = InnoDB;
INSERT INTO tidb_cdc.spanfeed_position VALUES ('{feed}', 126, 1, 471379484497149958, '`shop`.`keyless`');
INSERT INTO tidb_cdc.spanfeed_position_block VALUES ('{feed}', 126, 0, 471379484497149958, x'08');
INSERT INTO shop.keyless VALUES (1);
