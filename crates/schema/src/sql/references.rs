//! The tables that a view's query names. TiDB stores the query with every name in backquotes, and
//! with its database before every table.

use std::collections::BTreeMap;

use super::tokens::{self, Token};

/// Every `a`.`b` that begins a name. Those that are a table and its column are among them.
pub fn named_tables(select: &str) -> Vec<(String, String)> {
    let tokens = tokens::read(select, 0);
    pairs(&tokens).map(|at| (tokens[at].name(), tokens[at + 2].name())).collect()
}

/// The query with each table as `spell` has it, and each alias in one letter case throughout.
pub fn respell_tables(
    select: &str,
    spell: impl Fn(&str, &str) -> Option<(String, String)>,
) -> String {
    let tokens = tokens::read(select, 0);
    let mut declared = BTreeMap::new();
    let mut spellings = BTreeMap::new();
    let mut renamed = BTreeMap::new();
    for at in pairs(&tokens) {
        if let Some((db, table)) = spell(&tokens[at].name(), &tokens[at + 2].name()) {
            spellings.entry(db.to_lowercase()).or_insert_with(|| db.clone());
            spellings.insert(table.to_lowercase(), table.clone());
            if !super::same_name(&tokens[at + 2].name(), &table) {
                renamed.insert(tokens[at + 2].name().to_lowercase(), table.clone());
            }
            declared.extend([(at, db), (at + 2, table)]);
        }
    }
    // A column can follow its table's name alone, and an alias can repeat that name.
    for (at, token) in tokens.iter().enumerate().filter(|(_, token)| is_name(token)) {
        let Some(table) = renamed.get(&token.name().to_lowercase()) else { continue };
        let is_alias = at >= 2 && tokens[at - 1].is("AS") && declared.get(&(at - 2)) == Some(table);
        let is_qualifier = tokens.get(at + 1).is_some_and(|next| next.is("."));
        if is_alias || is_qualifier {
            declared.entry(at).or_insert_with(|| table.clone());
        }
    }
    let mut text = String::new();
    for (at, token) in tokens.iter().enumerate() {
        text += &token.gap;
        text += &match declared.get(&at) {
            Some(name) => super::name(name),
            None if is_name(token) => {
                let name = token.name();
                super::name(spellings.entry(name.to_lowercase()).or_insert(name))
            }
            None => token.text.clone(),
        };
    }
    text
}

fn pairs(tokens: &[Token]) -> impl Iterator<Item = usize> {
    let is_pair = |at: &usize| match &tokens[*at..] {
        [first, dot, second, ..] => is_name(first) && dot.is(".") && is_name(second),
        _ => false,
    };
    (0..tokens.len()).filter(is_pair).filter(|&at| at == 0 || !tokens[at - 1].is("."))
}

fn is_name(token: &Token) -> bool {
    token.text.starts_with('`')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_spelled_as_declared_and_aliases_as_first_used() {
        let spell = |db: &str, table: &str| {
            let is_known = db.eq_ignore_ascii_case("shop") && table.eq_ignore_ascii_case("items");
            is_known.then(|| ("Shop".to_owned(), "Items".to_owned()))
        };
        assert_eq!(
            respell_tables(
                "SELECT `shop`.`ITEMS`.`a`,`items`.`b`,`x`.`c`,'`items`' FROM `SHOP`.`items` JOIN `d`.`u` AS `X`",
                spell
            ),
            "SELECT `Shop`.`Items`.`a`,`Items`.`b`,`x`.`c`,'`items`' FROM `Shop`.`Items` JOIN `d`.`u` AS `x`"
        );
    }
}
