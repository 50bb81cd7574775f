//! Parses `FIELD=VALUE` and `FIELD:=JSON` arguments to the members of a [`Node::Object`].

use super::field_error::FieldError;
use super::json::parse_json;
use super::node::{Members, Node, check_depth};

/// One step of a path such as `aclSpec[0].name`.
struct Segment<'a> {
    name: &'a str,
    index: Option<usize>,
}

pub(super) fn add_assignment(members: &mut Members, argument: &str) -> Result<(), FieldError> {
    let malformed = || Node::Text(argument.to_owned()).reject("FIELD=VALUE or FIELD:=JSON");
    let (path, value) = argument.split_once('=').ok_or_else(malformed)?;
    let json_path = path.strip_suffix(':');
    let segments = json_path.unwrap_or(path).split('.').map(parse_segment);
    let segments = segments.collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
    check_depth(segments.len())?;
    let node = match json_path {
        Some(path) => parse_json(value, segments.len()).map_err(|error| error.in_field(path))?,
        None => Node::Text(value.to_owned()),
    };
    insert_node(members, &segments, node)
}

fn parse_segment(text: &str) -> Option<Segment<'_>> {
    let segment = match text.split_once('[') {
        Some((name, rest)) => Segment { name, index: Some(rest.strip_suffix(']')?.parse().ok()?) },
        None => Segment { name: text, index: None },
    };
    (!segment.name.is_empty()).then_some(segment)
}

/// A field that is assigned twice gets two members, which only a repeated field accepts.
fn insert_node(members: &mut Members, path: &[Segment<'_>], node: Node) -> Result<(), FieldError> {
    let [Segment { name, index }, rest @ ..] = path else { return Ok(()) };
    if index.is_none() && rest.is_empty() {
        members.push(((*name).to_owned(), node));
        return Ok(());
    }
    let position = members.iter().position(|(key, _)| key == name).unwrap_or_else(|| {
        let empty = if index.is_some() { Node::List(vec![]) } else { Node::Object(vec![]) };
        members.push(((*name).to_owned(), empty));
        members.len() - 1
    });
    let result = match (&mut members[position].1, *index) {
        (Node::Object(members), None) => insert_node(members, rest, node),
        (Node::List(list), Some(index)) => {
            insert_element(list, index, rest, node).map_err(|error| error.in_element(index))
        }
        _ => Err(FieldError::new("given twice")),
    };
    result.map_err(|error| error.in_field(name))
}

fn insert_element(
    list: &mut Vec<Node>,
    index: usize,
    path: &[Segment<'_>],
    node: Node,
) -> Result<(), FieldError> {
    if index > list.len() {
        return Err(FieldError::new(format!("element {} must be given first", list.len())));
    }
    if index == list.len() {
        if path.is_empty() {
            list.push(node);
            return Ok(());
        }
        list.push(Node::Object(Vec::new()));
    }
    match &mut list[index] {
        Node::Object(members) if !path.is_empty() => insert_node(members, path, node),
        _ => Err(FieldError::new("given twice")),
    }
}
