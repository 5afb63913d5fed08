//! Takes items out of one page of a list, and leaves all other bytes as they are.

use mcp_receipt_json::Json;

/// The page `result` with only those items of its member `key` that `keeps` accepts; none if
/// nothing would change. A page that lost items or `is_private` is marked not to be shared or kept.
pub(crate) fn filter(
    result: Json<'_>,
    key: &str,
    is_private: bool,
    mut keeps: impl FnMut(Json<'_>) -> bool,
) -> Option<Vec<u8>> {
    let mut has_hidden = false;
    let mut has_marked = false;
    let mut members: Vec<Vec<u8>> = Vec::new();
    for (name, member) in result.members() {
        let value = if name.could_be(key) {
            let kept = kept_of(member, &mut keeps);
            has_hidden |= kept.as_deref() != Some(member.raw());
            let Some(kept) = kept else { continue };
            kept
        } else {
            let marked = marked(name).unwrap_or(member.raw());
            has_marked |= marked != member.raw();
            marked.to_vec()
        };
        members.push([name.raw(), b":", &value].concat());
    }
    let has_changed = has_hidden || (is_private && has_marked);
    if !has_changed {
        return None;
    }
    Some([b"{", members.join(&b',').as_slice(), b"}"].concat())
}

/// What is left of a list, or of the instructions; none if the member must go.
fn kept_of(member: Json<'_>, mut keeps: impl FnMut(Json<'_>) -> bool) -> Option<Vec<u8>> {
    if !member.is_array() {
        let is_kept = member.is_null() || keeps(member);
        return is_kept.then(|| member.raw().to_vec());
    }
    let kept: Vec<&[u8]> = member
        .items()
        .filter(|item| keeps(*item))
        .map(Json::raw)
        .collect();
    if kept.len() == member.items().count() {
        return Some(member.raw().to_vec());
    }
    Some([b"[", kept.join(&b',').as_slice(), b"]"].concat())
}

/// The value by which the member `name` says that a page is not to be shared or kept.
fn marked(name: Json<'_>) -> Option<&'static [u8]> {
    let marks: [(&str, &[u8]); 2] = [("cacheScope", br#""private""#), ("ttlMs", b"0")];
    marks
        .into_iter()
        .find_map(|(key, value)| name.could_be(key).then_some(value))
}
