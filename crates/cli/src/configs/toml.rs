//! Edits TOML.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Key, TableLike, TomlError};

use super::edit::Change;

#[derive(Debug, thiserror::Error)]
#[error("{message} on line {line}")]
pub(super) struct Error {
    message: String,
    line: usize,
}

pub(super) fn parse(text: &str) -> Result<DocumentMut, Error> {
    text.parse().map_err(|error: TomlError| {
        let offset = error.span().map_or(0, |span| span.start);
        let before = text.bytes().take(offset);
        Error {
            message: error.message().to_owned(),
            line: before.filter(|byte| *byte == b'\n').count() + 1,
        }
    })
}

/// Without its dates, which no server's entry has.
pub(super) fn value(item: &Item) -> Value {
    if let Some(table) = item.as_table_like() {
        table.iter().map(|(key, item)| (key, value(item))).collect()
    } else if let Some(array) = item.as_array() {
        array
            .iter()
            .map(|item| value(&Item::Value(item.clone())))
            .collect()
    } else if let Some(truth) = item.as_bool() {
        truth.into()
    } else if let Some(number) = item.as_integer() {
        number.into()
    } else if let Some(number) = item.as_float() {
        number.into()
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
        Change::Set(value) => set(table, key, value),
        Change::Remove => drop(table.remove(key)),
        Change::Rename(name) => rename(table, key, name)?,
        Change::Prepend(words) => prepend(table.get_mut(key)?.as_array_mut()?, words),
        Change::Shift(count) => shift(table.get_mut(key)?.as_array_mut()?, *count),
    }
    Some(())
}

fn set(table: &mut dyn TableLike, key: &str, value: &Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            let comments = old.decor().clone();
            *old = input(value);
            *old.decor_mut() = comments;
        }
        None => drop(table.insert(key, Item::Value(input(value)))),
    }
}

fn rename(table: &mut dyn TableLike, key: &str, name: &str) -> Option<()> {
    // From there on, each member goes to the end in turn, so the order stays.
    let keys: Vec<Key> = table
        .iter()
        .filter_map(|(key, _)| table.key(key).cloned())
        .collect();
    for old in keys.into_iter().skip_while(|old| old.get() != key) {
        let item = table.remove(old.get())?;
        let new = if old.get() == key {
            Key::new(name).with_leaf_decor(old.leaf_decor().clone())
        } else {
            old
        };
        table.entry_format(&new).or_insert(item);
    }
    Some(())
}

fn prepend(array: &mut Array, words: &[String]) {
    if let Some(first) = array.get_mut(0)
        && first
            .decor()
            .prefix()
            .is_none_or(|space| space.as_str() == Some(""))
    {
        first.decor_mut().set_prefix(" ");
    }
    for (at, word) in words.iter().enumerate() {
        let space = if at == 0 { "" } else { " " };
        array.insert_formatted(at, toml_edit::Value::from(word).decorated(space, ""));
    }
}

fn shift(array: &mut Array, count: usize) {
    for _ in 0..array.len().min(count) {
        array.remove(0);
    }
    if let Some(first) = array.get_mut(0)
        && first.decor().prefix().and_then(|space| space.as_str()) == Some(" ")
    {
        first.decor_mut().set_prefix("");
    }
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
