//! A table as a user of a decoder declares it, and decoded values as a recording's SQL text.

use jiff::Span;
use jiff::civil::{DateTime, date};
use serde_json::Value;

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const FLINK_DECIMAL_DIGITS_MAX: usize = 38;

/// How a feed's records spell their values.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Canal,
    Debezium,
    /// With `date.handling.mode=string`.
    DebeziumDateStrings,
}

pub struct Column {
    pub name: String,
    /// Without its size or its attributes.
    type_name: String,
    /// What is between the type's parentheses.
    arguments: Vec<String>,
    is_unsigned: bool,
}

impl Column {
    /// Those in the text of `SHOW CREATE TABLE`.
    pub fn all_in(create: &str) -> Vec<Self> {
        let column = |line: &str| {
            let (name, rest) = line.strip_prefix("  `")?.split_once("` ")?;
            let full_type = rest.split(' ').next()?.trim_end_matches([')', ',']);
            let mut words =
                full_type.split(['(', ',']).map(|word| word.trim_matches('\'').to_owned());
            Some(Self {
                name: name.into(),
                type_name: words.next()?,
                arguments: words.collect(),
                is_unsigned: rest.contains(" unsigned"),
            })
        };
        create.lines().filter_map(column).collect()
    }

    /// `has_zero_dates` rules out Flink's own types for dates.
    pub fn flink_type(&self, spelling: Spelling, has_zero_dates: bool) -> String {
        let is_canal = spelling == Spelling::Canal;
        let name = match &*self.type_name {
            "bigint" if self.is_unsigned => "DECIMAL(20,0)",
            "int" if self.is_unsigned => "BIGINT",
            "tinyint" | "smallint" | "mediumint" | "int" | "year" => "INT",
            "bigint" => "BIGINT",
            "float" => "FLOAT",
            "double" => "DOUBLE",
            "decimal" if self.size(0) <= FLINK_DECIMAL_DIGITS_MAX => {
                return format!("DECIMAL({},{})", self.size(0), self.size(1));
            }
            "date" | "datetime" | "timestamp" if has_zero_dates => "STRING",
            "date" if spelling == Spelling::Debezium => "INT",
            "date" => "DATE",
            "datetime" if spelling == Spelling::Debezium => "BIGINT",
            "timestamp" if !is_canal => "TIMESTAMP_LTZ(6)",
            "datetime" | "timestamp" => "TIMESTAMP(6)",
            "time" if !is_canal => "BIGINT",
            "bit" | "enum" | "set" if is_canal => "DECIMAL(20,0)",
            "bit" if self.size(0) == 1 => "BOOLEAN",
            "bit" => "BYTES",
            _ if self.holds_bytes() && !is_canal => "BYTES",
            _ => "STRING",
        };
        name.into()
    }

    /// The column and a decoded value of it, as they are in a row of a recording.
    pub fn sql_text(&self, spelling: Spelling, decoded: Option<&str>) -> String {
        let Some(text) = decoded else { return format!("{} IS NULL", self.name) };
        let shown = match &*self.type_name {
            "float" => format!("{:?}", f64::from(text.parse::<f32>().unwrap())),
            "double" => format!("{:?}", text.parse::<f64>().unwrap()),
            "json" => text.parse::<Value>().unwrap().to_string(),
            _ if self.holds_bytes() => {
                let bytes = match spelling {
                    Spelling::Canal => text.chars().map(|c| u8::try_from(c).unwrap()).collect(),
                    _ => from_base64(text),
                };
                match str::from_utf8(&bytes) {
                    Ok(text) => format!("{text:?}"),
                    Err(_) => format!("0x{}", hex::encode(bytes)),
                }
            }
            _ => format!("{:?}", self.value(spelling, text)),
        };
        format!("{}={shown}", self.name)
    }

    fn value(&self, spelling: Spelling, text: &str) -> String {
        let number = || text.parse::<i64>().unwrap();
        match (&*self.type_name, spelling) {
            ("decimal", _) => with_fraction(&plain_decimal(text), self.size(1)),
            ("date", Spelling::Debezium) => (EPOCH.date() + Span::new().days(number())).to_string(),
            ("datetime", Spelling::Debezium) => {
                let micros = if self.size(0) <= 3 { number() * 1000 } else { number() };
                self.moment(&(EPOCH + Span::new().microseconds(micros)).to_string())
            }
            ("datetime" | "timestamp", _) => self.moment(text),
            ("enum", Spelling::Canal) => self.arguments[number() as usize - 1].clone(),
            ("set", Spelling::Canal) => {
                let mut labels = Vec::new();
                for (place, label) in self.arguments.iter().enumerate() {
                    if number() >> place & 1 == 1 {
                        labels.push(label.as_str());
                    }
                }
                labels.join(",")
            }
            (_, Spelling::Canal) => text.into(),
            ("time", _) => {
                let sign = if number() < 0 { "-" } else { "" };
                let seconds = number().abs() / 1_000_000;
                let micros = number().abs() % 1_000_000;
                let clock =
                    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
                with_fraction(&format!("{sign}{clock}.{micros:06}"), self.size(0))
            }
            ("bit", _) if self.size(0) == 1 => u8::from(text.parse::<bool>().unwrap()).to_string(),
            ("bit", _) => {
                let mut bytes = from_base64(text);
                bytes.resize(8, 0);
                u64::from_le_bytes(bytes.try_into().unwrap()).to_string()
            }
            _ => text.into(),
        }
    }

    /// Java leaves out seconds that are zero.
    fn moment(&self, iso: &str) -> String {
        let mut text = iso.trim_end_matches('Z').replace('T', " ");
        if text.matches(':').count() == 1 {
            text += ":00";
        }
        with_fraction(&text, self.size(0))
    }

    fn size(&self, place: usize) -> usize {
        self.arguments.get(place).map_or(0, |number| number.parse().unwrap())
    }

    fn holds_bytes(&self) -> bool {
        self.type_name.ends_with("binary") || self.type_name.ends_with("blob")
    }
}

/// Java prints a large double with an exponent.
fn plain_decimal(text: &str) -> String {
    if text.contains('E') { text.parse::<f64>().unwrap().to_string() } else { text.into() }
}

/// With at least so many digits after the point. None but zeros are cut.
fn with_fraction(text: &str, digits: usize) -> String {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = format!("{:0<digits$}", fraction.trim_end_matches('0'));
    if fraction.is_empty() { whole.into() } else { format!("{whole}.{fraction}") }
}

fn from_base64(text: &str) -> Vec<u8> {
    base64_simd::STANDARD.decode_to_vec(text).unwrap()
}
