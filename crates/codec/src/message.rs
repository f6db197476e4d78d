//! Messages, and the buffers that encoders write them into.

/// The most that a broker adds around one record's key and value.
const FRAMING_BYTES: usize = 36;
/// The same around one header.
const HEADER_FRAMING_BYTES: usize = 10;

/// One message. An absent key or value differs from an empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a str, &'a [u8])>,
}

/// Messages in order, in a few buffers that can be cleared and used again.
#[derive(Debug, Default)]
pub struct Messages {
    /// Bytes appended here and to `values` become the next message that is ended.
    pub(crate) keys: Vec<u8>,
    pub(crate) values: Vec<u8>,
    header_values: Vec<u8>,
    /// Each header's name, and where its value ends.
    headers: Vec<(&'static str, usize)>,
    ends: Vec<End>,
}

/// Where one message ends in each buffer.
#[derive(Clone, Copy, Debug, Default)]
struct End {
    key: usize,
    value: usize,
    header: usize,
    has_key: bool,
    has_value: bool,
}

impl<'a> Message<'a> {
    /// The most that it takes in a broker's log, before compression.
    pub fn size(&self) -> usize {
        let header =
            |(name, value): &(&str, &[u8])| name.len() + value.len() + HEADER_FRAMING_BYTES;
        let headers: usize = self.headers.iter().map(header).sum();
        self.key.map_or(0, <[u8]>::len)
            + self.value.map_or(0, <[u8]>::len)
            + headers
            + FRAMING_BYTES
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }
}

impl Messages {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The length of all keys, values and headers' values.
    pub fn bytes(&self) -> usize {
        self.keys.len() + self.values.len() + self.header_values.len()
    }

    /// The memory that the buffers hold.
    pub fn capacity_bytes(&self) -> usize {
        self.keys.capacity()
            + self.values.capacity()
            + self.header_values.capacity()
            + self.headers.capacity() * size_of::<(&str, usize)>()
            + self.ends.capacity() * size_of::<End>()
    }

    pub fn get(&self, index: usize) -> Message<'_> {
        let start = self.start(index);
        let end = self.ends[index];
        let header = |at: usize| {
            let (name, end) = self.headers[at];
            (name, &self.header_values[self.header_start(at)..end])
        };
        Message {
            key: end.has_key.then(|| &self.keys[start.key..end.key]),
            value: end.has_value.then(|| &self.values[start.value..end.value]),
            headers: (start.header..end.header).map(header).collect(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Message<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn clear(&mut self) {
        self.truncate(0);
    }

    pub(crate) fn header(&mut self, name: &'static str, value: &[u8]) {
        self.header_values.extend_from_slice(value);
        self.headers.push((name, self.header_values.len()));
    }

    /// Makes a message of what was appended since the last one.
    pub(crate) fn end(&mut self, has_key: bool, has_value: bool) {
        self.ends.push(End {
            key: self.keys.len(),
            value: self.values.len(),
            header: self.headers.len(),
            has_key,
            has_value,
        });
    }

    /// Adds what `write` appends to the last message, which has no headers, unless that would take
    /// it past `size_max`.
    #[inline]
    pub(crate) fn extend_last(&mut self, size_max: usize, write: impl FnOnce(&mut Self)) -> bool {
        write(self);
        let last = self.len() - 1;
        let start = self.start(last);
        let key = self.keys.len();
        let value = self.values.len();
        let fits = key - start.key + value - start.value + FRAMING_BYTES <= size_max;
        if fits {
            self.ends[last] = End { key, value, ..self.ends[last] };
        } else {
            self.truncate(last + 1);
        }
        fits
    }

    /// Puts what `rewrite` appends in place of the last message's key, if it has one.
    pub(crate) fn rewrite_last_key(&mut self, rewrite: impl FnOnce(&[u8], &mut Vec<u8>)) {
        let last = self.len() - 1;
        if self.ends[last].has_key {
            let key = self.keys.split_off(self.start(last).key);
            rewrite(&key, &mut self.keys);
            self.ends[last].key = self.keys.len();
        }
    }

    /// The same for its value.
    pub(crate) fn rewrite_last_value(&mut self, rewrite: impl FnOnce(&[u8], &mut Vec<u8>)) {
        let last = self.len() - 1;
        if self.ends[last].has_value {
            let value = self.values.split_off(self.start(last).value);
            rewrite(&value, &mut self.values);
            self.ends[last].value = self.values.len();
        }
    }

    /// Gives the last message this key, in place of any that it has.
    pub fn set_last_key(&mut self, key: &[u8]) {
        let last = self.len() - 1;
        self.keys.truncate(self.start(last).key);
        self.keys.extend_from_slice(key);
        self.ends[last] = End { key: self.keys.len(), has_key: true, ..self.ends[last] };
    }

    pub(crate) fn last_size(&self) -> usize {
        self.get(self.len() - 1).size()
    }

    /// Moves the last message to buffers of its own.
    pub fn split_off_last(&mut self) -> Self {
        let last = self.len() - 1;
        let start = self.start(last);
        let end = self.ends[last];
        let mut alone = Self {
            keys: self.keys[start.key..].to_vec(),
            values: self.values[start.value..].to_vec(),
            ..Self::default()
        };
        for (at, &(name, value_end)) in self.headers.iter().enumerate().skip(start.header) {
            alone.header(name, &self.header_values[self.header_start(at)..value_end]);
        }
        alone.end(end.has_key, end.has_value);
        self.truncate(last);
        alone
    }

    fn truncate(&mut self, len: usize) {
        let start = self.start(len);
        self.keys.truncate(start.key);
        self.values.truncate(start.value);
        self.header_values.truncate(self.header_start(start.header));
        self.headers.truncate(start.header);
        self.ends.truncate(len);
    }

    #[inline]
    fn start(&self, index: usize) -> End {
        index.checked_sub(1).map_or_else(End::default, |before| self.ends[before])
    }

    fn header_start(&self, at: usize) -> usize {
        at.checked_sub(1).map_or(0, |before| self.headers[before].1)
    }
}
