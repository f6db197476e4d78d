-- What the source ran. All above the first comparison is in the archive's base.
-- copy
CREATE DATABASE frozen_base; USE frozen_base;
CREATE TABLE item (id INT PRIMARY KEY, name VARCHAR(20), size DOUBLE);
CREATE TABLE visit (id INT PRIMARY KEY) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20), PARTITION p2 VALUES LESS THAN MAXVALUE);
CREATE TABLE spare (id INT PRIMARY KEY);
INSERT INTO item VALUES (1, 'copied', 1.5), (2, 'deleted', 2), (3, 'first', 3);
INSERT INTO visit VALUES (1), (11), (21), (22);
-- feed starts
USE frozen_base;
ALTER TABLE item ADD weight INT NOT NULL DEFAULT 7;
DELETE FROM item WHERE id = 2;
UPDATE item SET name = 'second' WHERE id = 3;
ALTER TABLE item MODIFY size VARCHAR(20);
UPDATE item SET name = 'third' WHERE id = 3;
INSERT INTO spare VALUES (12);
ALTER TABLE visit DROP PARTITION p0;
ALTER TABLE visit EXCHANGE PARTITION p1 WITH TABLE spare;
ALTER TABLE visit REORGANIZE PARTITION p2 INTO (PARTITION a VALUES LESS THAN (30), PARTITION b VALUES LESS THAN MAXVALUE);
DELETE FROM visit WHERE id = 22;
RENAME TABLE spare TO past;
-- compare
UPDATE item SET weight = 8 WHERE id = 1;
INSERT INTO past VALUES (13);
