-- Updates take rows across a filter by value, with a key, with a changed key and without one.
-- The feed ignores the last deletes, which leave in the source only what passes the filter.
-- setting: [[filter.event-filters]]
-- setting: matcher = ['crossings.*']
-- setting: ignore-insert-value-expr = "region = 'eu'"
-- setting: ignore-delete-value-expr = "region = 'eu'"
-- setting: ignore-update-old-value-expr = "region = 'eu'"
-- setting: ignore-update-new-value-expr = "region = 'eu'"
-- feed starts
CREATE DATABASE crossings; USE crossings;
CREATE TABLE keyed (id INT PRIMARY KEY, region VARCHAR(8) COLLATE utf8mb4_general_ci, n INT);
CREATE TABLE named (name VARCHAR(8) NOT NULL UNIQUE, region VARCHAR(8), n INT);
CREATE TABLE keyless (region VARCHAR(8), n INT);
INSERT INTO keyed VALUES (1, 'us', 0), (2, 'us', 0), (3, 'EU', 0), (4, 'eu', 0), (5, NULL, 0), (6, 'us', 0), (7, 'eu', 0);
INSERT INTO named VALUES ('a', 'us', 0), ('b', 'eu', 0), ('c', 'us', 0), ('d', 'EU', 0);
INSERT INTO keyless VALUES ('us', 1), ('us', 1), ('eu', 2), ('eu', 2), ('us', 3), ('eu', 4);
-- catch up
UPDATE keyed SET region = 'Eu', n = 1 WHERE id = 1;
UPDATE keyed SET region = 'us', n = 1 WHERE id = 3;
UPDATE keyed SET n = 2 WHERE id IN (2, 4, 5);
UPDATE keyed SET id = 60, region = 'eu' WHERE id = 6;
UPDATE keyed SET id = 70, region = NULL WHERE id = 7;
UPDATE named SET name = 'aa', region = 'eu' WHERE name = 'a';
UPDATE named SET name = 'a', region = 'us' WHERE name = 'b';
UPDATE keyless SET region = 'eu' WHERE n = 1 LIMIT 1;
UPDATE keyless SET region = 'us' WHERE n = 2;
UPDATE keyless SET n = n + 10;
-- kill
ALTER TABLE keyed ADD COLUMN note TEXT FIRST;
UPDATE keyed SET note = 'n', region = IF(region = 'eu', 'us', 'eu') WHERE id IN (2, 4);
-- resync: crossings.named
-- catch up
DELETE FROM keyed WHERE region = 'eu';
DELETE FROM named WHERE region = 'eu';
DELETE FROM keyless WHERE region = 'eu';
