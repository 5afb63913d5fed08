//! Edits JSON with comments.

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode},
    errors::ParseError,
};
use serde_json::Value;

use super::edit::Change;

pub(super) fn parse(text: &str) -> Result<CstRootNode, ParseError> {
    // What hosts forgive, and no more: a file that they can't read is best left to its owner.
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    CstRootNode::parse(text, &options)
}

pub(super) fn apply(
    root: &CstRootNode,
    parents: &[String],
    key: &str,
    change: &Change,
) -> Option<()> {
    let object = parents
        .iter()
        .try_fold(root.object_value()?, |object, key| {
            member(&object, key)?.object_value()
        })?;
    match (change, member(&object, key)) {
        (Change::Set(value), None) => drop(object.append(key, input(value))),
        (Change::Set(value), Some(member)) => member.set_value(input(value)),
        (Change::Remove, member) => member?.remove(),
        (Change::Rename(name), member) => member?
            .name()?
            .as_string_lit()?
            .set_raw_value(Value::from(&**name).to_string()),
        (Change::Prepend(words), member) => {
            let array = member?.array_value()?;
            for (at, word) in words.iter().enumerate() {
                array.insert(at, CstInputValue::String(word.clone()));
            }
        }
        (Change::Shift(count), member) => {
            for item in member?.array_value()?.elements().into_iter().take(*count) {
                item.remove();
            }
        }
    }
    Some(())
}

/// Of repeated keys, hosts take the last.
fn member(object: &CstObject, key: &str) -> Option<CstObjectProp> {
    object
        .properties()
        .into_iter()
        .rfind(|member| member.decoded_name().as_deref() == Some(key))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(key, value)| (key.clone(), input(value)));
            CstInputValue::Object(members.collect())
        }
        other => CstInputValue::String(other.as_str().unwrap_or_default().to_owned()),
    }
}
