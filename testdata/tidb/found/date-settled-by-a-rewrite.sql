-- A rewrite stores its session's date in the rows that had none. At any hour, one of these zones has another day.
-- feed starts
CREATE DATABASE date_settled; USE date_settled;
CREATE TABLE west (id INT PRIMARY KEY, n INT);
CREATE TABLE east (id INT PRIMARY KEY, n INT);
INSERT INTO west VALUES (1, 1);
INSERT INTO east VALUES (1, 1);
ALTER TABLE west ADD day DATE DEFAULT (CURRENT_DATE);
ALTER TABLE east ADD day DATE DEFAULT (CURRENT_DATE);
SET time_zone = '-12:00';
ALTER TABLE west MODIFY n TINYINT;
SET time_zone = '+13:00';
ALTER TABLE east MODIFY n TINYINT;
