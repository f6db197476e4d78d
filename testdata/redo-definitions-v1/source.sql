-- What the source ran. The archive began with a copy at the line that says so.
CREATE DATABASE frozen COLLATE utf8mb4_general_ci;
USE frozen;
CREATE SEQUENCE ticket START WITH 5;
CREATE TABLE owner (id INT PRIMARY KEY AUTO_INCREMENT, name VARCHAR(20) NOT NULL COMMENT 'in full',
  UNIQUE KEY by_name (name(8)), KEY lowered ((LOWER(name))) INVISIBLE);
CREATE TABLE pet (id INT PRIMARY KEY, owner INT, born DATETIME, kind ENUM('cat', 'dog') DEFAULT 'dog',
  twice INT AS (id * 2) STORED, CONSTRAINT owned FOREIGN KEY (owner) REFERENCES owner (id) ON DELETE CASCADE,
  CONSTRAINT positive CHECK (twice > 0));
CREATE TABLE visit (id INT PRIMARY KEY) PARTITION BY RANGE (id) (
  PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20), PARTITION p2 VALUES LESS THAN MAXVALUE);
CREATE TABLE spare (id INT PRIMARY KEY);
CREATE VIEW cats AS SELECT id FROM PET WHERE kind = 'cat';
INSERT INTO owner VALUES (1, 'Ada');
INSERT INTO pet (id, owner, born, kind) VALUES (1, 1, '2020-01-01 08:00:00', 'cat');
INSERT INTO visit VALUES (1), (11), (21);
INSERT INTO spare VALUES (12);
-- The copy.
SET time_zone = '+08:00';
ALTER TABLE pet MODIFY born TIMESTAMP NULL;
ALTER TABLE pet ADD weight DECIMAL(4, 1) NOT NULL DEFAULT 1.26 AFTER id, RENAME COLUMN owner TO keeper;
ALTER TABLE visit DROP PARTITION p0;
ALTER TABLE visit EXCHANGE PARTITION p1 WITH TABLE spare;
RENAME TABLE spare TO past;
INSERT INTO pet (id, weight, keeper) VALUES (2, 30, 1);
