-- A check is added, relaxed and dropped.
-- feed starts
CREATE DATABASE check_constraint; USE check_constraint;
CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT);
-- write: check_constraint.t
-- write: check_constraint.t
DELETE FROM t WHERE v >= 70;
-- write in each state: check_constraint.t
ALTER TABLE t ADD CONSTRAINT small CHECK (v < 70);
-- compare
-- write in each state: check_constraint.t
ALTER TABLE t ALTER CHECK small NOT ENFORCED;
-- compare
DELETE FROM t WHERE v >= 70;
-- write in each state: check_constraint.t
ALTER TABLE t ALTER CHECK small ENFORCED;
-- compare
-- write in each state: check_constraint.t
ALTER TABLE t DROP CHECK small;
