-- The ENUM value 0 needs a lax session, and the text beside it must still arrive whole.
-- feed starts
CREATE DATABASE no_label_beside_gbk; USE no_label_beside_gbk;
CREATE TABLE t (id INT PRIMARY KEY, kind ENUM('a'), word TEXT COLLATE gbk_bin);
INSERT IGNORE INTO t VALUES (1, 'none', '文字');
