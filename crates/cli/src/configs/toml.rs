//! Edits TOML.

use serde_json::Value;
use toml_edit::{DocumentMut, InlineTable, Item, Key, TomlError};

use super::document::Change;

pub(super) fn parse(text: &str) -> Result<DocumentMut, String> {
    text.parse().map_err(|error: TomlError| {
        let before = text
            .as_bytes()
            .iter()
            .take(error.span().map_or(0, |span| span.start));
        format!(
            "{} on line {}",
            error.message(),
            before.filter(|byte| **byte == b'\n').count() + 1
        )
    })
}

/// Its tables, arrays and strings, which are all that a server's command is made of.
pub(super) fn value(item: &Item) -> Value {
    if let Some(table) = item.as_table_like() {
        table.iter().map(|(key, item)| (key, value(item))).collect()
    } else if let Some(array) = item.as_array() {
        array
            .iter()
            .map(|item| value(&Item::Value(item.clone())))
            .collect()
    } else {
        item.as_str().into()
    }
}

pub(super) fn apply(
    root: &mut DocumentMut,
    parents: &[String],
    key: &str,
    change: &Change,
) -> Option<()> {
    let parent = parents.iter().try_fold(root.as_item_mut(), |item, key| {
        item.as_table_like_mut()?.get_mut(key)
    })?;
    let table = parent.as_table_like_mut()?;
    match change {
        Change::Set(value) => match table.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) => {
                let comments = old.decor().clone();
                *old = input(value);
                *old.decor_mut() = comments;
            }
            None => drop(table.insert(key, Item::Value(input(value)))),
        },
        Change::Remove => drop(table.remove(key)),
        Change::Rename(name) => {
            // From there on, each member goes to the end in turn, so the order stays.
            let keys: Vec<Key> = table
                .iter()
                .filter_map(|(key, _)| table.key(key).cloned())
                .collect();
            for old in keys.into_iter().skip_while(|old| old.get() != key) {
                let item = table.remove(old.get())?;
                let renamed = (old.get() == key)
                    .then(|| Key::new(name).with_leaf_decor(old.leaf_decor().clone()));
                table.entry_format(&renamed.unwrap_or(old)).or_insert(item);
            }
        }
        Change::Prepend(words) => {
            let array = table.get_mut(key)?.as_array_mut()?;
            let first = array.get_mut(0).filter(|first| {
                first
                    .decor()
                    .prefix()
                    .is_none_or(|space| space.as_str() == Some(""))
            });
            first
                .into_iter()
                .for_each(|first| first.decor_mut().set_prefix(" "));
            for (at, word) in words.iter().enumerate() {
                array.insert_formatted(
                    at,
                    toml_edit::Value::from(word).decorated(if at == 0 { "" } else { " " }, ""),
                );
            }
        }
        Change::Shift(count) => {
            let array = table.get_mut(key)?.as_array_mut()?;
            (0..array.len().min(*count)).for_each(|_| drop(array.remove(0)));
            let first = array.get_mut(0).filter(|first| {
                first.decor().prefix().and_then(|space| space.as_str()) == Some(" ")
            });
            first
                .into_iter()
                .for_each(|first| first.decor_mut().set_prefix(""));
        }
    }
    Some(())
}

pub(super) fn text(root: &DocumentMut, original: &str) -> String {
    let mut text = root.to_string().replace("\r\n", "\n");
    if !original.ends_with('\n') && text.ends_with('\n') {
        text.pop();
    }
    if original.contains("\r\n") {
        text.replace('\n', "\r\n")
    } else {
        text
    }
}

fn input(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(input).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| (key, input(value)))
            .collect::<InlineTable>()
            .into(),
        other => other.as_str().unwrap_or_default().into(),
    }
}
