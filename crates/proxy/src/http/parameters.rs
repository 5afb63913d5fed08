//! The `Mcp-Param` headers in which a call of 2026-07-28 repeats arguments, as its tool's schema asks.

use std::collections::{HashMap, HashSet};

use mcp_receipt_host::Side;
use mcp_receipt_json::{Json, canonical};
use mcp_receipt_recorder::Envelope;
use reqwest::header::{HeaderMap, HeaderName};

use super::{
    failure::Failure,
    mirror::{Outline, encode},
};

const ANNOTATION: &str = "x-mcp-header";
const MAX_TOOLS: usize = 10_000;
const MAX_SCHEMA_DEPTH: usize = 32;
/// The types whose values no header can repeat exactly.
const UNFIT_TYPES: [&str; 4] = ["number", "object", "array", "null"];

/// What each tool that was listed or called asks for.
#[derive(Default)]
pub(super) struct Parameters(HashMap<String, Wish>);

enum Wish {
    Headers(Vec<Parameter>),
    /// The specification has a client reject the tool.
    Invalid,
}

struct Parameter {
    header: HeaderName,
    /// Where in the arguments its value is.
    path: Vec<String>,
}

impl Parameters {
    /// Takes in a response to `tools/list`.
    pub(super) fn learn(&mut self, response: &[u8]) {
        let result = Envelope::of(Side::Server, response).result;
        let tools = result.and_then(|result| result.get("tools"));
        for tool in tools.into_iter().flat_map(Json::items) {
            let name = tool.get("name").and_then(Json::string).unwrap_or_default();
            self.insert(name, Wish::of(tool.get("inputSchema")));
        }
    }

    /// Returns whether the tools must be listed before this request can get its headers. That is
    /// so once for each tool, whatever comes of the listing.
    pub(super) fn note_call(&mut self, request: &Outline) -> bool {
        let Some(tool) = request.mirrored_tool() else {
            return false;
        };
        let arguments = request.arguments();
        let has_arguments = arguments.is_some_and(|all| all.members().next().is_some());
        let is_unknown = has_arguments && !self.0.contains_key(tool);
        if is_unknown {
            self.insert(tool.to_owned(), Wish::Headers(Vec::new()));
        }
        is_unknown
    }

    /// The tool's schema may have changed.
    pub(super) fn forget(&mut self, request: &Outline) {
        if let Some(tool) = request.mirrored_tool() {
            self.0.remove(tool);
        }
    }

    pub(super) fn headers_for(&self, request: &Outline) -> Result<HeaderMap, Failure> {
        let parameters = match request.mirrored_tool().and_then(|tool| self.0.get(tool)) {
            Some(Wish::Headers(parameters)) if !parameters.is_empty() => parameters,
            Some(Wish::Invalid) => return Err(Failure::InvalidHeaderAnnotation),
            _ => return Ok(HeaderMap::new()),
        };
        let arguments = request.arguments();
        let headers = parameters.iter().filter_map(|parameter| {
            let mut path = parameter.path.iter();
            let value = path.try_fold(arguments?, |object, key| object.get(key))?;
            Some((parameter.header.clone(), encode(&plain_text(value)?)?))
        });
        Ok(headers.collect())
    }

    fn insert(&mut self, tool: String, wish: Wish) {
        if self.0.len() < MAX_TOOLS || self.0.contains_key(&tool) {
            self.0.insert(tool, wish);
        }
    }
}

impl Wish {
    fn of(schema: Option<Json<'_>>) -> Self {
        let Some(found) = schema.map_or(Some(Vec::new()), |schema| annotated(schema, &[])) else {
            return Self::Invalid;
        };
        let names: HashSet<&HeaderName> = found.iter().map(|one| &one.header).collect();
        if names.len() < found.len() {
            return Self::Invalid;
        }
        Self::Headers(found)
    }
}

/// None if an annotation is invalid.
fn annotated(schema: Json<'_>, path: &[String]) -> Option<Vec<Parameter>> {
    let mut found = Vec::new();
    if let Some(annotation) = schema.get(ANNOTATION) {
        let name = annotation.string().filter(|name| !name.is_empty())?;
        let kind = schema.get("type").and_then(Json::string);
        if kind.is_some_and(|kind| UNFIT_TYPES.contains(&kind.as_str())) {
            return None;
        }
        found.push(Parameter {
            header: HeaderName::try_from(format!("mcp-param-{name}")).ok()?,
            path: path.to_vec(),
        });
    }
    if path.len() < MAX_SCHEMA_DEPTH {
        for (key, inner) in schema.get("properties").into_iter().flat_map(Json::members) {
            let path = [path, &[key.string().unwrap_or_default()]].concat();
            found.extend(annotated(inner, &path)?);
        }
    }
    Some(found)
}

/// A string, a number or a boolean, as a header has it.
fn plain_text(value: Json<'_>) -> Option<String> {
    if value.is_object() || value.is_array() || value.is_null() {
        return None;
    }
    value
        .string()
        .or_else(|| String::from_utf8(canonical(value)).ok())
}
