//! SQL as tokens that join up to the same statement in the default SQL mode.

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
/// TiDB's comments for these are read as plain text, so that they are treated as that is.
const FEATURES: [&str; 2] = ["/*T![ttl]", "/*T![placement]"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Token {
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

pub(crate) fn read(mut sql: &str, sql_mode: u64) -> Vec<Token> {
    let (mut tokens, mut gap, mut depth, mut is_opened) = (Vec::new(), String::new(), 0, false);
    while let Some(first) = sql.chars().next() {
        let through = |end: &str| sql.find(end).map_or(sql.len(), |at| at + end.len());
        let is_line_comment = first == '#'
            || sql
                .strip_prefix("--")
                .is_some_and(|it| it.chars().next().is_none_or(char::is_whitespace));
        let length = if let Some(opening) = FEATURES.iter().find(|it| sql.starts_with(**it)) {
            is_opened = true;
            gap.extend(gap.is_empty().then_some(' '));
            opening.len()
        } else if is_opened && sql.starts_with("*/") {
            is_opened = false;
            gap.extend(gap.is_empty().then_some(' '));
            2
        } else if is_line_comment {
            gap.push(' ');
            through("\n")
        } else if first.is_whitespace() {
            gap.push(first);
            first.len_utf8()
        } else {
            let length = match first {
                // A server may run what one of these holds, so they stay, even at the end.
                '/' if sql.starts_with("/*") => sql[2..].find("*/").map_or(sql.len(), |at| at + 4),
                '`' | '\'' | '"' => quoted_length(sql, is_escaping(first, sql_mode)),
                _ => sql.find(|c: char| !is_in_word(c)).unwrap_or(sql.len()).max(first.len_utf8()),
            };
            let text = respell(&sql[..length], sql_mode);
            if text.starts_with("/*") && !text.starts_with("/*!") && !text.starts_with("/*T!") {
                gap.push_str(&text);
            } else {
                depth -= usize::from(first == ')' && depth > 0);
                tokens.push(Token { gap: std::mem::take(&mut gap), text, depth });
                depth += usize::from(first == '(');
            }
            length
        };
        sql = &sql[length..];
    }
    tokens
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$".contains(c) || (!c.is_ascii() && !c.is_whitespace())
}

fn is_name(quote: char, sql_mode: u64) -> bool {
    quote == '`' || (quote == '"' && sql_mode & ANSI_QUOTES != 0)
}

fn is_escaping(quote: char, sql_mode: u64) -> bool {
    !is_name(quote, sql_mode) && sql_mode & NO_BACKSLASH_ESCAPES == 0
}

fn quoted_length(sql: &str, is_escaping: bool) -> usize {
    let (bytes, mut at) = (sql.as_bytes(), 1);
    while let Some(&byte) = bytes.get(at) {
        if byte == bytes[0] && bytes.get(at + 1) != Some(&byte) {
            return at + 1;
        }
        at += if byte == bytes[0] || (byte == b'\\' && is_escaping) { 2 } else { 1 };
    }
    sql.len()
}

fn respell(text: &str, sql_mode: u64) -> String {
    match text.chars().next() {
        Some('"') if is_name('"', sql_mode) => {
            let inner = text[1..].strip_suffix('"').unwrap_or(&text[1..]);
            super::name(&inner.replace("\"\"", "\""))
        }
        Some(quote @ ('\'' | '"')) if !is_escaping(quote, sql_mode) => text.replace('\\', r"\\"),
        _ => text.into(),
    }
}
