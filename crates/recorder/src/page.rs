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
    let (mut has_hidden, mut has_marked) = (false, false);
    let mut members: Vec<Vec<u8>> = Vec::new();
    for (name, member) in result.members() {
        let raw = member.raw();
        let mut mark = |value: &[u8]| {
            has_marked |= raw != value;
            value.to_vec()
        };
        let value = if !name.could_be(key) {
            match () {
                () if name.could_be("cacheScope") => mark(br#""private""#),
                () if name.could_be("ttlMs") => mark(b"0"),
                () => raw.to_vec(),
            }
        } else if member.is_array() {
            let kept: Vec<&[u8]> = member
                .items()
                .filter(|item| keeps(*item))
                .map(Json::raw)
                .collect();
            let is_whole = kept.len() == member.items().count();
            has_hidden |= !is_whole;
            if is_whole {
                raw.to_vec()
            } else {
                [b"[", kept.join(&b',').as_slice(), b"]"].concat()
            }
        } else if member.is_null() || keeps(member) {
            raw.to_vec()
        } else {
            has_hidden = true;
            continue;
        };
        members.push([name.raw(), b":", &value].concat());
    }
    (has_hidden || (is_private && has_marked))
        .then(|| [b"{", members.join(&b',').as_slice(), b"}"].concat())
}
