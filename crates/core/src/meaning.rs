//! When two definitions say the same. "What counts as the same" in `spec/entries.md` is the normative text.

use mcp_receipt_json::Json;

use crate::Hash;

/// Deeper schemas are compared as they are written.
const MAX_DEPTH: usize = 32;

/// The digest of a definition as it is written.
pub(crate) fn digest_of_text(json: &[u8]) -> Hash {
    Hash::of_parts(&[b"mcp-receipt/v1 definition\0", json])
}

/// The digest that `definition` would have if each set in its schemas were sorted.
pub(crate) fn digest(definition: &str) -> Hash {
    digest_of_text(&sorted(definition.as_bytes()))
}

/// A digest of its meaning with `null` at each of `pointers`; none if it has a value at none.
pub(crate) fn template(definition: &str, pointers: &[String]) -> Option<Hash> {
    let mut masked: Option<Vec<u8>> = None;
    for pointer in pointers {
        let text = masked.as_deref().unwrap_or(definition.as_bytes());
        if let Some(value) = Json::parse(text)?.at(pointer) {
            masked = Some(value.replaced_in(text, b"null"));
        }
    }
    Some(Hash::of_parts(&[
        b"mcp-receipt/v1 template\0",
        &sorted(&masked?),
    ]))
}

/// What JSON Schema makes of a value.
#[derive(Clone, Copy)]
enum Role {
    Definition,
    /// One schema, or a list of them whose order counts.
    Schema,
    SchemasByName,
    SetOfSchemas,
    Set,
    SetsByName,
    Data,
}

fn sorted(definition: &[u8]) -> Vec<u8> {
    // A reference such as `#/anyOf/0` makes the order of that list count.
    let has_positional_references = memchr::memmem::find(definition, b"Of/").is_some();
    match Json::parse(definition) {
        Some(json) => Sorter {
            has_positional_references,
        }
        .write(json, Role::Definition, 0),
        None => definition.to_vec(),
    }
}

struct Sorter {
    has_positional_references: bool,
}

impl Sorter {
    fn write(&self, json: Json<'_>, role: Role, depth: usize) -> Vec<u8> {
        match role {
            _ if depth >= MAX_DEPTH => json.raw().to_vec(),
            Role::Definition | Role::Schema | Role::SchemasByName | Role::SetsByName
                if json.is_object() =>
            {
                self.object(json, role, depth)
            }
            Role::Schema | Role::SetOfSchemas | Role::Set if json.is_array() => {
                self.array(json, role, depth)
            }
            _ => json.raw().to_vec(),
        }
    }

    fn object(&self, object: Json<'_>, role: Role, depth: usize) -> Vec<u8> {
        let has_enum_labels = has_enum_labels(object);
        let member = |(key, value): (Json<'_>, Json<'_>)| {
            let role = self.role_of(&key.string().unwrap_or_default(), role, has_enum_labels);
            [key.raw(), b":", &self.write(value, role, depth + 1)].concat()
        };
        let members = Vec::from_iter(object.members().map(member));
        [b"{", members.join(&b',').as_slice(), b"}"].concat()
    }

    fn array(&self, array: Json<'_>, role: Role, depth: usize) -> Vec<u8> {
        let item_role = if matches!(role, Role::Set) {
            Role::Data
        } else {
            Role::Schema
        };
        let mut items = Vec::from_iter(
            array
                .items()
                .map(|item| self.write(item, item_role, depth + 1)),
        );
        if matches!(role, Role::Set | Role::SetOfSchemas) {
            items.sort();
        }
        [b"[", items.join(&b',').as_slice(), b"]"].concat()
    }

    fn role_of(&self, key: &str, parent: Role, has_enum_labels: bool) -> Role {
        match (parent, key) {
            (Role::Definition, "inputSchema" | "outputSchema") | (Role::SchemasByName, _) => {
                Role::Schema
            }
            (Role::SetsByName, _) | (Role::Schema, "required" | "type") => Role::Set,
            (Role::Schema, "enum") if !has_enum_labels => Role::Set,
            (Role::Schema, "dependentRequired") => Role::SetsByName,
            (Role::Schema, "allOf" | "anyOf" | "oneOf") if !self.has_positional_references => {
                Role::SetOfSchemas
            }
            (
                Role::Schema,
                "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions",
            ) => Role::SchemasByName,
            (
                Role::Schema,
                "allOf"
                | "anyOf"
                | "oneOf"
                | "not"
                | "if"
                | "then"
                | "else"
                | "items"
                | "prefixItems"
                | "additionalItems"
                | "unevaluatedItems"
                | "contains"
                | "additionalProperties"
                | "unevaluatedProperties"
                | "propertyNames",
            ) => Role::Schema,
            _ => Role::Data,
        }
    }
}

/// Such as `enumNames`, which labels the values of `enum` by their places.
fn has_enum_labels(schema: Json<'_>) -> bool {
    schema.members().any(|(key, _)| {
        key.raw() != br#""enum""#
            && key
                .raw()
                .windows(4)
                .any(|part| part.eq_ignore_ascii_case(b"enum"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_schema(schema: &str) -> Hash {
        digest(&format!(r#"{{"inputSchema":{schema},"name":"a"}}"#))
    }

    #[test]
    fn the_order_of_a_set_says_nothing() {
        for (one, other) in [
            (
                r#"{"required":["a","b","c"]}"#,
                r#"{"required":["c","a","b"]}"#,
            ),
            (
                r#"{"type":["null","string"]}"#,
                r#"{"type":["string","null"]}"#,
            ),
            (r#"{"items":{"enum":[1,2]}}"#, r#"{"items":{"enum":[2,1]}}"#),
            (
                r#"{"anyOf":[{"enum":[1,2]},true]}"#,
                r#"{"anyOf":[true,{"enum":[2,1]}]}"#,
            ),
            (
                r#"{"dependentRequired":{"a":["b","c"]}}"#,
                r#"{"dependentRequired":{"a":["c","b"]}}"#,
            ),
            (
                r#"{"properties":{"default":{"required":["a","b"]}}}"#,
                r#"{"properties":{"default":{"required":["b","a"]}}}"#,
            ),
        ] {
            assert_eq!(of_schema(one), of_schema(other), "{one}");
        }
    }

    #[test]
    fn any_other_order_or_member_counts() {
        for (one, other) in [
            (r#"{"required":["a","b"]}"#, r#"{"required":["a"]}"#),
            (
                r#"{"default":{"required":["a","b"]}}"#,
                r#"{"default":{"required":["b","a"]}}"#,
            ),
            (
                r#"{"prefixItems":[true,false]}"#,
                r#"{"prefixItems":[false,true]}"#,
            ),
            (r#"{"enum":[[1,2]]}"#, r#"{"enum":[[2,1]]}"#),
            (
                r#"{"enum":[1,2],"enumNames":["a","b"]}"#,
                r#"{"enum":[2,1],"enumNames":["a","b"]}"#,
            ),
            (
                r##"{"anyOf":[true,false],"not":{"$ref":"#/anyOf/0"}}"##,
                r##"{"anyOf":[false,true],"not":{"$ref":"#/anyOf/0"}}"##,
            ),
        ] {
            assert_ne!(of_schema(one), of_schema(other), "{one}");
        }
        assert_ne!(
            digest(r#"{"required":[1,2]}"#),
            digest(r#"{"required":[2,1]}"#)
        );
    }

    #[test]
    fn a_sorted_definition_keeps_its_digest() {
        let text = r#"{"inputSchema":{"properties":{"a":{}},"required":["a","b"]},"name":"a"}"#;
        assert_eq!(digest(text), digest_of_text(text.as_bytes()));
    }

    #[test]
    fn a_template_leaves_out_the_values_at_its_pointers_and_no_others() {
        let at_a = |text| template(text, &["/a".to_owned()]);
        assert_eq!(at_a(r#"{"a":1,"b":1}"#), at_a(r#"{"a":{"x":2},"b":1}"#));
        assert_ne!(at_a(r#"{"a":1,"b":1}"#), at_a(r#"{"a":1,"b":2}"#));
        assert_eq!(at_a(r#"{"b":1}"#), None);
        assert_eq!(at_a(r#"{"a":1,"a":2}"#), None);
    }
}
