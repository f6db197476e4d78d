-- MySQL shows ? for a label of four bytes, reads long numbers in JSON roughly, and respells expressions.
-- feed starts
CREATE DATABASE shown; USE shown;
CREATE TABLE vote (id INT PRIMARY KEY, mark ENUM('👍', '👎'));
INSERT INTO vote VALUES (1, '👍');
ALTER TABLE vote MODIFY mark ENUM('👎', '👍');
INSERT INTO vote VALUES (2, '👍');
CREATE TABLE point (id INT PRIMARY KEY, at JSON, n INT, twice INT AS (n * 2), UNIQUE KEY (twice),
  UNIQUE KEY named ((CAST(JSON_UNQUOTE(JSON_EXTRACT(at, '$.name')) AS CHAR(9)))));
INSERT INTO point (id, at, n) VALUES (1, '{"name": "a", "x y": [0.9999999999999999, 0.21659939713061338, 1.5e-300]}', 1), (2, '0.9999999999999999', 2);
CREATE VIEW spelled AS SELECT CHAR(65 USING utf8mb4) a, CHAR(66, 67) b, 'a' = 'A' c,
  CONCAT(n, 'a text that makes the name of its column longer than MySQL lets it be') FROM point;
INSERT INTO point (id, at, n) VALUES (3, '{"name": "\\"q\\"", "\\\\": 0.9999999999999999}', 3);
