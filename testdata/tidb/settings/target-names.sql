-- Tables have other names in the target. Each second line does to the models what the feed must do there.
-- setting: [[sink.dispatchers]]
-- setting: matcher = ['names_a.log']
-- setting: target-schema = 'names_shared'
-- setting: target-table = '{schema}_{table}'
-- setting: [[sink.dispatchers]]
-- setting: matcher = ['names_a.*']
-- setting: target-schema = '{schema}_copy'
-- setting: [[sink.dispatchers]]
-- setting: matcher = ['names_b.*', 'names_c.*']
-- setting: target-schema = 'names_shared'
-- setting: target-table = '{schema}_{table}'
-- models: names_a_copy names_shared
CREATE DATABASE names_a; CREATE DATABASE names_b; CREATE DATABASE names_c;
CREATE DATABASE names_a_copy; CREATE DATABASE names_shared;
CREATE TABLE names_a.item (id INT PRIMARY KEY, n INT); INSERT INTO names_a.item VALUES (1, 1), (2, 2);
CREATE TABLE names_a_copy.item (id INT PRIMARY KEY, n INT); INSERT INTO names_a_copy.item VALUES (1, 1), (2, 2);
CREATE TABLE names_a.log (line TEXT); INSERT INTO names_a.log VALUES ('x'), ('x');
CREATE TABLE names_shared.names_a_log (line TEXT); INSERT INTO names_shared.names_a_log VALUES ('x'), ('x');
-- copy
-- feed starts
CREATE TABLE names_b.t (id INT PRIMARY KEY, item INT, CONSTRAINT f FOREIGN KEY (item) REFERENCES names_a.item (id));
CREATE TABLE names_shared.names_b_t (id INT PRIMARY KEY, item INT, CONSTRAINT f FOREIGN KEY (item) REFERENCES names_a_copy.item (id));
CREATE TABLE names_c.t (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20));
CREATE TABLE names_shared.names_c_t (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20));
CREATE TABLE names_a.plain (id INT PRIMARY KEY); INSERT INTO names_a.plain VALUES (5);
CREATE TABLE names_a_copy.plain (id INT PRIMARY KEY); INSERT INTO names_a_copy.plain VALUES (5);
INSERT INTO names_b.t VALUES (1, 2); INSERT INTO names_c.t VALUES (1), (11);
INSERT INTO names_shared.names_b_t VALUES (1, 2); INSERT INTO names_shared.names_c_t VALUES (1), (11);
ALTER TABLE names_c.t EXCHANGE PARTITION p0 WITH TABLE names_a.plain;
ALTER TABLE names_shared.names_c_t EXCHANGE PARTITION p0 WITH TABLE names_a_copy.plain;
ALTER TABLE names_a.item MODIFY n VARCHAR(8); CREATE INDEX by_n ON names_a.item (n);
ALTER TABLE names_a_copy.item MODIFY n VARCHAR(8); CREATE INDEX by_n ON names_a_copy.item (n);
CREATE VIEW names_a.v AS SELECT item.id, log.line FROM names_a.item, names_a.log;
CREATE VIEW names_a_copy.v AS SELECT item.id, names_a_log.line FROM names_a_copy.item, names_shared.names_a_log;
-- compare
-- kill
-- resync: names_a.log
DELETE FROM names_a.log LIMIT 1; RENAME TABLE names_a.plain TO names_b.moved;
DELETE FROM names_shared.names_a_log LIMIT 1; RENAME TABLE names_a_copy.plain TO names_shared.names_b_moved;
-- The database that two of the source's share stays, with the other's tables.
DROP DATABASE names_c;
DROP TABLE names_shared.names_c_t;
-- compare
DROP TABLE names_b.t; DROP DATABASE names_a;
DROP TABLE names_shared.names_b_t; DROP DATABASE names_a_copy; DROP TABLE names_shared.names_a_log;
