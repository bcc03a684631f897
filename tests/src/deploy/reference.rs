//! The config's JSON schema as Markdown: a table for each section.

use serde_json::Value;

pub fn tables(schema: &Value) -> String {
    let mut page = String::new();
    for (section, property) in properties(schema) {
        page += &format!("\n### `{section}`\n\n");
        if property.get("description").is_some() {
            page += &format!("{}\n\n", description(property));
        }
        page += "| Key | Type | Default | Meaning |\n|---|---|---|---|\n";
        page += &rows(schema, "", property);
    }
    page
}

fn rows(schema: &Value, prefix: &str, parent: &Value) -> String {
    let parent = resolve(schema, parent);
    let parent = resolve(schema, parent.get("items").unwrap_or(parent));
    let mut table = String::new();
    for (key, property) in properties(parent) {
        // An override's sections have tables of their own.
        if schema["properties"].get(key).is_some() {
            continue;
        }
        let shape = resolve(schema, property);
        if shape.get("properties").is_none() {
            let default = match property.get("default") {
                None => String::new(),
                Some(Value::String(text)) => format!("`{text}`"),
                Some(other) => format!("`{other}`"),
            };
            let (kind, meaning) = (kind(schema, property), description(property));
            table += &format!("| `{prefix}{key}` | {kind} | {default} | {meaning} |\n");
        }
        let list = if shape["type"] == "array" { "[]" } else { "" };
        table += &rows(schema, &format!("{prefix}{key}{list}."), property);
    }
    table
}

fn properties(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object["properties"].as_object().into_iter().flatten()
}

fn description(property: &Value) -> String {
    let text = property["description"].as_str().unwrap_or_default();
    text.replace('\n', " ")
}

fn resolve<'a>(schema: &'a Value, property: &'a Value) -> &'a Value {
    let reference = property
        .get("$ref")
        .unwrap_or(&property["allOf"][0]["$ref"]);
    let found = reference.as_str().and_then(|to| schema.pointer(&to[1..]));
    found.unwrap_or(property)
}

fn kind(schema: &Value, property: &Value) -> String {
    let shape = resolve(schema, property);
    let words = |word: &Value| format!("`{}`", word.as_str().unwrap_or_default());
    let either = |choices: Vec<String>| choices.join(" or ");
    if *shape == schema["definitions"]["duration"] {
        "duration".into()
    } else if let Some(word) = shape.get("const") {
        words(word)
    } else if let Some(choices) = shape["enum"].as_array() {
        either(choices.iter().map(words).collect())
    } else if let Some(choices) = shape["anyOf"].as_array().or(shape["oneOf"].as_array()) {
        either(choices.iter().map(|choice| kind(schema, choice)).collect())
    } else {
        // An optional key's type is a pair, with "null" second.
        match shape["type"].as_str().or(shape["type"][0].as_str()) {
            Some("array") => "list".into(),
            Some("object") => "map".into(),
            other => other.unwrap_or_default().into(),
        }
    }
}
