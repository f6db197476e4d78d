-- Every column type, for the decoders that users run.
-- The table `usual` holds only values that every format carries by default.
-- The table `extreme` holds those that need an exact mode.
CREATE DATABASE decoders;
USE decoders;
CREATE TABLE usual (id INT PRIMARY KEY, ti TINYINT, tiu TINYINT UNSIGNED, si SMALLINT, siu SMALLINT UNSIGNED, mi MEDIUMINT, miu MEDIUMINT UNSIGNED, i INT DEFAULT 5, iu INT UNSIGNED, bi BIGINT, biu BIGINT UNSIGNED, f FLOAT, fs FLOAT(7,2), d DOUBLE, money DECIMAL(12,2) DEFAULT 1.50, b1 BIT(1), b12 BIT(12), b64 BIT(64), day DATE DEFAULT '2020-02-02', dt DATETIME, dt3 DATETIME(3), dt6 DATETIME(6), ts TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP, ts6 TIMESTAMP(6) NULL, t TIME, t6 TIME(6), y YEAR, c CHAR(8), v VARCHAR(40) DEFAULT 'none', g VARCHAR(8) CHARACTER SET gbk, tt TINYTEXT, tx TEXT, mt MEDIUMTEXT, lt LONGTEXT, b BINARY(4), vb VARBINARY(8), tb TINYBLOB, bl BLOB, mb MEDIUMBLOB, lb LONGBLOB, e ENUM('tin','iron','金') DEFAULT 'iron', s SET('north','south','west'), j JSON, vec VECTOR(3), fixed INT NOT NULL DEFAULT 7);
CREATE TABLE extreme (id BIGINT UNSIGNED PRIMARY KEY, balance DECIMAL(22,2) NOT NULL DEFAULT 12345678901234567.89, huge DECIMAL(65,30), day DATE, dt DATETIME(6) NOT NULL, ts TIMESTAMP NULL);
INSERT INTO usual VALUES (1, -128, 0, -32768, 0, -8388608, 0, -2147483648, 0, -9223372036854775808, 0, -3.4e38, -99999.99, -1.7976931348623157e308, -9999999999.99, 0, 0, 0, '0001-01-01', '0069-12-31 23:59:59', '0099-06-07 08:09:10.110', '1969-12-31 23:59:59.999999', '1970-01-01 00:00:01', '2000-01-01 00:00:00.000001', '-838:59:59', '-00:00:00.000001', 1901, '', '', '', '', '', '', '', '', '', '', '', '', '', 'tin', '', 'null', '[0,0,0]', 0);
INSERT INTO usual (id, i, money, day, ts, v, e) VALUES (2, NULL, NULL, NULL, NULL, NULL, NULL), (3, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO extreme VALUES (18446744073709551615, -99999999999999999999.99, 0.000000000000000000000000000001, '2024-05-06', '2024-05-06 07:08:09.5', '2024-05-06 07:08:09');
-- feed starts
USE decoders;
INSERT INTO usual VALUES (4, 127, 255, 32767, 65535, 8388607, 16777215, 2147483647, 4294967295, 9223372036854775807, 9223372036854775807, 3.4e38, 99999.99, 1.7976931348623157e308, 9999999999.99, 1, 4095, 18446744073709551615, '9999-12-31', '9999-12-31 23:59:59', '2024-02-29 07:08:09.120', '9999-12-31 23:59:59.999999', '2038-01-19 03:14:07', '2024-06-01 12:00:00.5', '838:59:59', '12:34:56.789', 2155, 'char', 'a "quote", a \\ and a\nline', '汉字', 'é', '日本語', '🙂', '<&>', x'00ff', x'00017f80feff', x'5c22', x'0a0d', x'e4b8ad', x'ff', '金', 'north,west', '{"a": [1, 2.5, true], "b": {"c": null}}', '[0.5,-1,3.25]', 1);
INSERT INTO usual (id, ts) VALUES (5, '2024-01-01 00:00:00');
UPDATE usual SET i = NULL, money = NULL, day = NULL, ts = NULL, v = NULL, e = NULL WHERE id = 5;
UPDATE usual SET i = 1, f = 0.1, d = 0.1, money = 0.10, day = '0070-01-01', v = 'was null', j = '[]' WHERE id = 2;
DELETE FROM usual WHERE id = 3;
ALTER TABLE usual ADD COLUMN added VARCHAR(8);
CREATE INDEX by_day ON usual (day);
UPDATE usual SET added = 'new', fixed = 2 WHERE id IN (1, 4);
INSERT INTO usual SELECT 6, ti, tiu, si, siu, mi, miu, i, iu, bi, biu, f, fs, d, money, b1, b12, b64, day, dt, dt3, dt6, ts, ts6, t, t6, y, c, v, g, tt, tx, mt, lt, b, vb, tb, bl, mb, lb, e, s, j, vec, fixed, added FROM usual WHERE id = 4;
UPDATE usual SET id = 7 WHERE id = 6;
DROP INDEX by_day ON usual;
SET sql_mode = 'ALLOW_INVALID_DATES';
INSERT INTO extreme VALUES (9223372036854775808, 12345678901234567.89, 99999999999999999999999999999999999.999999999999999999999999999999, '0000-00-00', '0000-00-00 00:00:00', '0000-00-00 00:00:00');
INSERT INTO extreme VALUES (1, 1.28, -1.28, '2023-02-31', '2023-00-00 01:02:03', NULL), (2, 0, NULL, NULL, '2023-01-01', NULL);
ALTER TABLE extreme COMMENT 'altered';
UPDATE extreme SET balance = balance + 0.01;
DELETE FROM extreme WHERE id = 2;
