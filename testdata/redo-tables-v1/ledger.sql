DROP TABLE tidb_cdc.spanfeed_ddl;
CREATE TABLE tidb_cdc.spanfeed_ddl (feed VARBINARY(255) PRIMARY KEY, version INT NOT NULL,
  ts BIGINT UNSIGNED NOT NULL, place INT UNSIGNED NOT NULL, digest BIGINT UNSIGNED NULL);
INSERT INTO tidb_cdc.spanfeed_ddl VALUES ('5ca12fcdcf96a5f2-restore', 1, 471379618245115909, 2, NULL);
