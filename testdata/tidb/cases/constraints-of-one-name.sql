-- TiDB lets every table call a foreign key fk_1, and MySQL wants the name once in a database.
-- feed starts
CREATE DATABASE shelf_a; CREATE DATABASE shelf_b;
CREATE TABLE shelf_a.one (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES shelf_a.one (id), CONSTRAINT small CHECK (id < 100));
CREATE TABLE shelf_a.two (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES shelf_a.one (id) ON DELETE CASCADE);
CREATE TABLE shelf_b.three (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES shelf_b.three (id), CONSTRAINT small CHECK (id < 50));
INSERT INTO shelf_a.one VALUES (1, NULL), (2, 1);
RENAME TABLE shelf_a.one TO shelf_b.first, shelf_a.two TO shelf_b.second;
-- compare
ALTER TABLE shelf_b.second DROP FOREIGN KEY fk_1;
ALTER TABLE shelf_b.first DROP CHECK small;
INSERT INTO shelf_b.first VALUES (200, 2);
