//! SQL as tokens that join up to the same statement in the default SQL mode.

use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::{Location, Token as Lexeme, Tokenizer, Whitespace};

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
/// TiDB's comments for these are read as plain text, so that they are treated as that is.
const FEATURES: [&str; 2] = ["/*T![ttl]", "/*T![placement]"];

#[derive(Clone, Debug, Default)]
pub struct Token {
    /// The spaces and comments before it.
    pub gap: String,
    pub text: String,
    /// The parentheses around it. One itself counts as outside.
    pub depth: usize,
}

impl Token {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    /// The name that it stands for.
    pub fn name(&self) -> String {
        let quoted = self.text.strip_prefix('`').and_then(|text| text.strip_suffix('`'));
        quoted.map_or_else(|| self.text.clone(), |name| name.replace("``", "`"))
    }
}

/// MySQL's way of writing, in one SQL mode. Comments stay comments, whatever they hold.
#[derive(Debug)]
struct Tidb {
    sql_mode: u64,
}

impl Dialect for Tidb {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_ascii_alphabetic() || "_$".contains(c) || (!c.is_ascii() && !c.is_whitespace())
    }

    fn is_identifier_part(&self, c: char) -> bool {
        self.is_identifier_start(c) || c.is_ascii_digit()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`' || (c == '"' && self.sql_mode & ANSI_QUOTES != 0)
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.sql_mode & NO_BACKSLASH_ESCAPES == 0
    }

    fn supports_hash_comment(&self) -> bool {
        true
    }

    fn supports_numeric_prefix(&self) -> bool {
        true
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        true
    }
}

#[derive(Default)]
struct Reader {
    tokens: Vec<Token>,
    gap: String,
    depth: usize,
}

pub fn read(sql: &str, sql_mode: u64) -> Vec<Token> {
    let mut reader = Reader::default();
    reader.read(sql, &Tidb { sql_mode });
    reader.tokens
}

impl Reader {
    fn read(&mut self, sql: &str, dialect: &Tidb) {
        let mut lexemes = Vec::new();
        let mut rest = Rest { text: sql, at: Location::new(1, 1) };
        let mut tokenizer = Tokenizer::new(dialect, sql).with_unescape(false);
        let outcome = tokenizer.tokenize_with_location_into_buf(&mut lexemes);
        let mut lexemes = lexemes.into_iter().peekable();
        while let Some(lexeme) = lexemes.next() {
            let text = rest.take_until(lexeme.span.end);
            match lexeme.token {
                Lexeme::Whitespace(Whitespace::SingleLineComment { .. }) => {
                    let newline =
                        lexemes.next_if(|it| it.token == Lexeme::Whitespace(Whitespace::Newline));
                    rest.take_until(newline.map_or(lexeme.span.end, |it| it.span.end));
                    self.gap.push(' ');
                }
                Lexeme::Whitespace(Whitespace::MultiLineComment(_)) => {
                    self.take_comment(text, dialect)
                }
                Lexeme::Whitespace(_) => self.gap.push_str(text),
                Lexeme::Word(word) if word.quote_style == Some('"') => {
                    self.push(super::name(&word.value.replace("\"\"", "\"")))
                }
                Lexeme::SingleQuotedString(_)
                | Lexeme::DoubleQuotedString(_)
                | Lexeme::NationalStringLiteral(_)
                    if !dialect.supports_string_literal_backslash_escape() =>
                {
                    self.push(text.replace('\\', r"\\"))
                }
                _ => self.push(text.into()),
            }
        }
        // Such as a quote that is left open. It is for a server to refuse.
        if outcome.is_err() {
            self.push(rest.text.into());
        }
    }

    fn take_comment(&mut self, text: &str, dialect: &Tidb) {
        let body = FEATURES.iter().find_map(|it| text.strip_prefix(it)?.strip_suffix("*/"));
        let is_whole =
            |body: &&str| !body.contains("/*") && Tokenizer::new(dialect, body).tokenize().is_ok();
        match body.filter(is_whole) {
            Some(body) => {
                self.gap.extend(self.gap.is_empty().then_some(' '));
                self.read(body, dialect);
                self.gap.extend(self.gap.is_empty().then_some(' '));
            }
            // A server may run what one of these holds, so they stay, even at the end.
            None if text.starts_with("/*!") || text.starts_with("/*T!") => self.push(text.into()),
            None => self.gap.push_str(text),
        }
    }

    fn push(&mut self, text: String) {
        self.depth -= usize::from(text == ")" && self.depth > 0);
        let depth = self.depth;
        self.depth += usize::from(text == "(");
        self.tokens.push(Token { gap: std::mem::take(&mut self.gap), text, depth });
    }
}

/// The text from a line and a column on.
struct Rest<'a> {
    text: &'a str,
    at: Location,
}

impl<'a> Rest<'a> {
    fn take_until(&mut self, end: Location) -> &'a str {
        let mut characters = self.text.chars();
        while self.at < end {
            self.at = match characters.next() {
                Some('\n') => Location::new(self.at.line + 1, 1),
                Some(_) => Location::new(self.at.line, self.at.column + 1),
                None => break,
            };
        }
        let taken;
        (taken, self.text) = self.text.split_at(self.text.len() - characters.as_str().len());
        taken
    }
}
