//! How far a topic of rows has been read, and up to which ts its rows are complete.
//!
//! A feed sends watermarks only to the partitions that it uses, and only once Kafka has all earlier
//! rows. So a partition that it may not use is complete too, if it has been read to the end that it
//! had after a watermark came.

use std::collections::VecDeque;

use spanfeed_core::Ts;

use super::offsets::Offsets;

pub struct Partitions {
    /// By number.
    all: Vec<Partition>,
    /// From here on, the user says, the feed uses none.
    unused_from: usize,
}

struct Partition {
    is_written: bool,
    watermark: Ts,
    /// The newest row or DDL read.
    newest: Ts,
    /// Offsets, each with the newest ts before it.
    marks: VecDeque<(i64, Ts)>,
    /// All before it has been released.
    done: i64,
}

impl Partitions {
    pub fn new(partition_num: Option<u32>) -> Self {
        let unused_from = partition_num.map_or(usize::MAX, |count| count as usize);
        Self { all: Vec::new(), unused_from }
    }

    pub fn count(&self) -> i32 {
        self.all.len() as i32
    }

    /// Adds the next partition, which is read from `offset`.
    pub fn add(&mut self, offset: i64) {
        self.all.push(Partition {
            is_written: offset > 0,
            watermark: Ts::ZERO,
            newest: Ts::ZERO,
            marks: VecDeque::new(),
            done: offset,
        });
    }

    /// Notes a row or a DDL that is to be released.
    pub fn note_change(&mut self, number: i32, ts: Ts) {
        let partition = &mut self.all[number as usize];
        partition.is_written = true;
        partition.newest = partition.newest.max(ts);
    }

    pub fn note_watermark(&mut self, number: i32, offset: i64, ts: Ts) {
        let partition = &mut self.all[number as usize];
        partition.is_written = true;
        partition.watermark = partition.watermark.max(ts);
        partition.mark(offset + 1);
    }

    /// The lowest watermark of the partitions that are surely in use.
    pub fn watermark(&self) -> Ts {
        let in_use = self.all.iter().take(self.unused_from).filter(|it| it.is_written);
        in_use.map(|partition| partition.watermark).min().unwrap_or_default()
    }

    /// The partitions that have no watermark as high as `ts`.
    pub fn behind(&self, ts: Ts) -> Vec<i32> {
        (0..self.count()).filter(|&number| self.all[number as usize].watermark < ts).collect()
    }

    /// Those that others have left behind.
    pub fn slowest(&self) -> Vec<i32> {
        let highest = self.all.iter().map(|partition| partition.watermark).max();
        let mut slowest = self.behind(highest.unwrap_or_default());
        slowest.retain(|&number| self.all[number as usize].is_written);
        slowest
    }

    /// Takes each partition that has been read to its end as complete up to [`Self::watermark`],
    /// and returns the ts up to which all are. `ends` must have been looked up after the last record
    /// was read. `positions` lacks the partitions from which nothing has been read.
    pub fn complete(&mut self, ends: &Offsets, positions: &Offsets) -> Ts {
        let mut through = self.watermark();
        for (number, partition) in (0..).zip(&mut self.all) {
            let position = positions.get(&number).copied().unwrap_or(partition.done);
            if ends.get(&number).is_some_and(|&end| position >= end) {
                partition.mark(position);
            } else {
                through = through.min(partition.watermark);
            }
        }
        through
    }

    /// The offsets to commit once the sink has all up to `through`.
    pub fn release(&mut self, through: Ts) -> Offsets {
        for partition in &mut self.all {
            while let Some((offset, _)) = partition.marks.pop_front_if(|it| it.1 <= through) {
                partition.done = offset;
            }
        }
        (0..).zip(self.all.iter().map(|partition| partition.done)).collect()
    }
}

impl Partition {
    fn mark(&mut self, next_offset: i64) {
        self.marks.pop_back_if(|(_, newest)| *newest == self.newest);
        self.marks.push_back((next_offset, self.newest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two partitions, of which the first has a watermark at ts 9.
    fn two(partition_num: Option<u32>) -> Partitions {
        let mut partitions = Partitions::new(partition_num);
        partitions.add(0);
        partitions.add(0);
        partitions.note_watermark(0, 0, Ts(9));
        partitions
    }

    #[test]
    fn a_partition_holds_the_others_back_once_it_has_a_record() {
        let mut partitions = two(None);
        assert_eq!(partitions.behind(partitions.watermark()), [1]);
        assert_eq!(partitions.complete(&[(1, 0)].into(), &Offsets::new()), Ts(9));
        assert_eq!(partitions.complete(&[(1, 1)].into(), &Offsets::new()), Ts::ZERO);
        partitions.note_change(1, Ts(5));
        assert_eq!(partitions.watermark(), Ts::ZERO);
        partitions.note_watermark(1, 1, Ts(7));
        assert_eq!(partitions.complete(&Offsets::new(), &Offsets::new()), Ts(7));
    }

    #[test]
    fn a_partition_past_partition_num_is_read_to_its_end_first() {
        let mut partitions = two(Some(1));
        partitions.note_change(1, Ts(5));
        assert_eq!(partitions.complete(&[(1, 2)].into(), &[(1, 1)].into()), Ts::ZERO);
        partitions.note_change(1, Ts(6));
        assert_eq!(partitions.complete(&[(1, 2)].into(), &[(1, 2)].into()), Ts(9));
        assert_eq!(partitions.release(Ts(9)), [(0, 1), (1, 2)].into());
    }
}
