//! A change to a config, whatever its syntax.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A change to the member at a path of keys. Where that is not there, only `Set` does anything.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Edit {
    pub(super) path: Vec<String>,
    pub(super) change: Change,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Set(Value),
    Remove,
    Rename(String),
    Prepend(Vec<String>),
    /// Takes so many items off an array's front.
    Shift(usize),
}

impl Edit {
    pub(super) fn new(path: &[&str], change: Change) -> Self {
        Self {
            path: path.iter().map(|key| (*key).to_owned()).collect(),
            change,
        }
    }

    /// Makes the change in an entry's value, as [`Document`](super::Document) does in its text.
    pub(super) fn apply_to(&self, entry: &mut Value) -> Option<()> {
        let (key, parents) = self.path.split_last()?;
        let parent = parents
            .iter()
            .try_fold(entry, |value, key| value.get_mut(key))?;
        let members = parent.as_object_mut()?;
        match &self.change {
            Change::Set(value) => _ = members.insert(key.clone(), value.clone()),
            Change::Remove => _ = members.remove(key),
            Change::Rename(name) => {
                let value = members.remove(key)?;
                members.insert(name.clone(), value);
            }
            Change::Prepend(words) => {
                let items = members.get_mut(key)?.as_array_mut()?;
                items.splice(..0, words.iter().map(|word| word.as_str().into()));
            }
            Change::Shift(count) => {
                let items = members.get_mut(key)?.as_array_mut()?;
                items.drain(..items.len().min(*count));
            }
        }
        Some(())
    }
}

/// Edits, with those that take them back.
#[derive(Default)]
pub(super) struct Reversible {
    pub(super) edits: Vec<Edit>,
    /// The last edit is taken back first.
    pub(super) undo: Vec<Edit>,
}

impl Reversible {
    pub(super) fn rename(&mut self, parents: &[&str], old: &str, new: &str) {
        let rename = |from: &str, to: &str| {
            Edit::new(&[parents, &[from]].concat(), Change::Rename(to.to_owned()))
        };
        self.edits.push(rename(old, new));
        self.undo.insert(0, rename(new, old));
    }

    pub(super) fn add(&mut self, path: &[&str], value: Value) {
        self.edits.push(Edit::new(path, Change::Set(value)));
        self.undo.insert(0, Edit::new(path, Change::Remove));
    }

    /// Gives the member `key` of `entry` a new value, or with none removes it.
    pub(super) fn replace(&mut self, entry: &Value, key: &str, new: Option<Value>) {
        let set =
            |value: Option<Value>| Edit::new(&[key], value.map_or(Change::Remove, Change::Set));
        let old = entry.get(key).cloned();
        if old != new {
            self.edits.push(set(new));
            self.undo.insert(0, set(old));
        }
    }
}
