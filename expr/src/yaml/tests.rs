//! The expected values are what kubectl 1.34 makes of the same text.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::path::Step;

fn read(text: &str) -> Value {
    let value = read_one(text.as_bytes()).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    let parsed = read_documents_as_json(text.as_bytes()).unwrap().into_iter();
    let parsed = parsed.map(|it| Document {
        value: parse_json(&it.value).unwrap(),
        line: it.line,
        repeated_keys: it.repeated_keys,
    });
    assert_eq!(
        Vec::from_iter(parsed),
        read_documents(text.as_bytes()).unwrap()
    );
    value
}

#[test]
fn large_collections_read_the_same_as_text() {
    let items = "  - {a: 1.0, a: on}\n".repeat(400);
    let text = format!(
        "whole: &whole\n list:\n{items}inner:\n  - &inner x\n{items}again: [*whole, *inner]\n<<: *whole\n"
    );
    let value = read(&text);
    assert_eq!(value["again"], json!([{"list": value["list"]}, "x"]));
    assert_eq!(value["list"][399], json!({"a": true}));
}

#[test]
fn the_key_that_would_expand_a_string_is_refused_however_it_is_spelt() {
    for key in ["$serde_json", "\\u0024serde_json"] {
        let text = format!(r#"{{"a": [{{"{key}::private::RawValue": "[1]"}}]}}"#);
        let error = parse_json(&text).unwrap_err().to_string();
        assert!(error.ends_with("is reserved"), "{error}");
    }
}

fn refusal(text: impl AsRef<[u8]>) -> Error {
    read_documents(text.as_ref()).unwrap_err()
}

#[test]
fn bare_scalars_have_kubectls_types() {
    let cases = [
        ("y Y yes Yes on ON true TRUE", json!(true)),
        ("n N no NO off Off false", json!(false)),
        ("~ null Null NULL", json!(null)),
        ("0644 0o644 0x1A4 0X1a4 4_2_0 +420 420.0 4.2e2", json!(420)),
        ("-3 -0b11 0b-11 -0x3 -03 -3.", json!(-3)),
        ("089", json!(89)),
        ("0 -0 -0.0 00", json!(0)),
        (".5 +.5 0.5 .5_0 5e-1", json!(0.5)),
        ("1e18", json!(1_000_000_000_000_000_000_i64)),
        ("18446744073709551615", json!(1.8446744073709552e19)),
    ];
    for (spellings, expected) in cases {
        for spelling in spellings.split(' ') {
            assert_eq!(read(&format!("v: {spelling}"))["v"], expected, "{spelling}");
            assert_eq!(read(&format!("v: '{spelling}'"))["v"], spelling);
        }
    }
    let strings = "yEs oFF nULL = << + 0x 0x+1 _1 ._5 .e3 1e400 1:30 +inf -nan 1.2.3 100m \
                   2001-01-01 2001-01-01T10:00:00.10Z 0xFFFFFFFFFFFFFFFFF";
    for text in strings.split(' ') {
        assert_eq!(read(&format!("v: {text}"))["v"], text);
    }
}

#[test]
fn structures_match_kubectl() {
    let cases = [
        (
            "{1: a, on: b, 0x10: c, 1.10: d, 1e3: e, 1e6: f, 0.00001: g, .inf: h}",
            json!({"1": "a", "true": "b", "16": "c", "1.1": "d", "1000": "e", "1e+06": "f",
                   "1e-05": "g", ".inf": "h"}),
        ),
        (
            "[!!str 1, !!int '1', !!float 1, !own 1, !!bool 'yes', !!binary aGk=, !!set {a}]",
            json!(["1", 1, 1, "1", true, "hi", {"a": null}]),
        ),
        ("{a: 1, <<: {a: 2, b: 2}, b: 3}", json!({"a": 2, "b": 3})),
        ("<<: [{a: 1}, {a: 2, b: 2}]", json!({"a": 1, "b": 2})),
        ("'<<': {a: 1}", json!({"<<": {"a": 1}})),
        (
            "a: &m {k: &s v}\nb: {<<: *m}\n*s : *m",
            json!({"a": {"k": "v"}, "b": {"k": "v"}, "v": {"k": "v"}}),
        ),
        ("a:\nb: ''\nc: []", json!({"a": null, "b": "", "c": []})),
        (
            "é: \"x\"#c\nb: [1]#c\nc: |#c\n x",
            json!({"é": "x", "b": [1], "c": "x\n"}),
        ),
        ("é: [-, cat, -]", json!({"é": ["-", "cat", "-"]})),
        ("a: {\n\t\"b\": [\n\t\t1\n\t]\n}", json!({"a": {"b": [1]}})),
        ("a:\tb", json!({"a": "b"})),
        ("v:\n  a: \"x\ny\"", json!({"v": {"a": "x y"}})),
        ("v:\n  a: [\n1,\n2\n]", json!({"v": {"a": [1, 2]}})),
        ("a: |\r\n  x\r\n  y\r\n", json!({"a": "x\ny\n"})),
        ("a: |\n  no final break", json!({"a": "no final break\n"})),
        (
            r#"{"a": 1.0, "b": "\/\ud83d\ude00"}"#,
            json!({"a": 1, "b": "/😀"}),
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(read(text), expected, "{text}");
    }
}

#[test]
fn the_last_of_repeated_keys_counts_and_is_pointed_out() {
    let documents = read_documents(b"<<: {b: 1}\na: 1\nb: 2\na: 3\n").unwrap();
    assert_eq!(documents[0].value, json!({"a": 3, "b": 2}));
    assert_eq!(documents[0].repeated_keys, [4]);
    let json = b"{\"a\": {\"a\": \"\\\"a\\\":\"},\n\"b\": [{\"b\": 1}],\n\"a\": 2}";
    assert_eq!(read_documents(json).unwrap()[0].repeated_keys, [3]);
}

#[test]
fn documents_carry_their_lines_and_empty_ones_are_dropped() {
    let lines = |text: &str| -> Vec<usize> {
        let documents = read_documents(text.as_bytes()).unwrap();
        documents.iter().map(|document| document.line).collect()
    };
    assert_eq!(
        lines("# c\n---\na: 1\n---\n# c\n--- # c\nb: 2\n---\nnull"),
        [3, 7]
    );
    assert_eq!(lines("\n{\"a\":\n\"}\"}{\"b\": 2}\n\n{}"), [2, 3, 5]);
    assert_eq!(lines("{\"a\": 1}\n---\nb: 2"), [1, 3]);
    assert_eq!(lines(" \n# nothing\n"), [0; 0]);
    assert_eq!(lines(&"---\na: 1\n".repeat(6_000)).len(), 6_000);
    assert_eq!(read_one(b"").unwrap_err().cause, YamlErrorKind::NoDocument);
    assert_eq!(
        read_one(b"a: 1\n---\nb: 2"),
        Err(YamlErrorKind::SeveralDocuments.at(3))
    );
}

#[test]
fn utf8_and_utf16_with_a_byte_order_mark_read_alike() {
    for text in ["a: é😀\r\n", "{\"a\": \"é😀\"}"] {
        for mark in ["", "\u{FEFF}"] {
            let text = format!("{mark}{text}");
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            assert_eq!(read_one(text.as_bytes()), Ok(json!({"a": "é😀"})));
            for bytes in [little, big] {
                let expected = match mark {
                    "" => Err(YamlErrorKind::Nul.at(1)),
                    _ => Ok(json!({"a": "é😀"})),
                };
                assert_eq!(read_one(&bytes), expected);
            }
        }
    }
    let joined = read_documents("a: 1\n---\n\u{FEFF}b: 2\n".as_bytes()).unwrap();
    assert_eq!(joined[1].value, json!({"b": 2}));
}

#[test]
fn bytes_that_are_not_utf8_pass_only_in_comments() {
    assert_eq!(read_one(b"# caf\xE9\na: 1"), Ok(json!({"a": 1})));
    assert_eq!(refusal(b"a: 1\nb: caf\xE9"), YamlErrorKind::Encoding.at(2));
    assert_eq!(
        refusal(b"{\n\"b\": \"caf\xE9\"}"),
        YamlErrorKind::Encoding.at(2)
    );
    assert_eq!(refusal(b"\xFF\xFEa\0\n\0b"), YamlErrorKind::Encoding.at(2));
}

#[test]
fn errors_give_line_and_cause_but_no_content() {
    let cases = [
        ("a: 1\nb: hunter2: x", 2, "in quotes"),
        ("a: 1\nb: @hunter2", 2, "cannot start with this character"),
        ("a: 1\nb: *hunter2", 2, "no anchor"),
        ("a: 1\nb: \"hunter2\\q\"", 2, "escape"),
        ("a:\n\tb: hunter2", 2, "tab"),
        ("a: 1\nb: !!int hunter2", 2, "!!int"),
        ("a: 1\nb: !!binary hunter2", 2, "!!binary"),
        ("a: 1\nb: {{ hunter2 }}", 2, "template"),
        ("a: 1\n~: hunter2", 2, "null"),
        ("a: 1\n<<: hunter2", 2, "merge"),
        ("a:\u{A0}hunter2\nb: 1", 1, "no-break space"),
        ("```yaml\na: hunter2\n```", 1, "code fence"),
        ("a: [1]\nb:\n\tc: hunter2", 3, "tab"),
        ("a: 1\nb: .inf", 2, "infinity"),
        ("a: 1\nb: &b [*b]", 2, "contains it"),
        ("a: 1\n\0b: hunter2", 2, "U+0000"),
        (
            "{\"a\": 1}\n{\n\"b\": \"hunter2\" \"c\"}",
            3,
            "invalid JSON",
        ),
    ];
    for (text, line, cause) in cases {
        let error = refusal(text);
        let message = error.to_string();
        assert_eq!(error.line, line, "{text:?}: {message}");
        assert!(message.contains(cause), "{text:?}: {message}");
        assert!(
            !message.contains("hunter2") && !message.contains('@'),
            "{message}"
        );
    }
}

#[test]
fn nesting_is_allowed_up_to_the_limit() {
    let levels = limits::MAX_NESTING_LEVELS;
    let json = |n: usize| format!("{}1{}", "{\"a\":".repeat(n), "}".repeat(n));
    let flow = |n: usize| format!("{}{}", "[".repeat(n), "]".repeat(n));
    let block = |n: usize| format!("{}1", "- ".repeat(n));
    let alias = |n: usize| format!("- &a {}\n- [*a]", flow(n - 2));
    for nested in [&json as &dyn Fn(usize) -> String, &flow, &block, &alias] {
        assert!(read_one(nested(levels).as_bytes()).is_ok());
        assert_eq!(refusal(nested(levels + 1)).cause, YamlErrorKind::TooDeep);
        assert_eq!(refusal(nested(100_000)).cause, YamlErrorKind::TooDeep);
    }
}

#[test]
fn alias_bombs_and_oversize_input_are_refused() {
    let mut laughs = "a0: &a0 [x]\n".to_owned();
    for level in 1..40 {
        let earlier = format!("*a{},", level - 1).repeat(9);
        laughs += &format!("a{level}: &a{level} [{earlier}]\n");
    }
    assert_eq!(refusal(laughs).cause, YamlErrorKind::AliasesTooLarge);
    let wide = format!(
        "a: &a {}\nb: [{}]",
        "x".repeat(1 << 16),
        "*a,".repeat(2_000)
    );
    assert_eq!(refusal(wide).cause, YamlErrorKind::AliasesTooLarge);
    let maps = format!("{{\"a\": [{}{{}}]}}", "{},".repeat(1_300_000));
    assert_eq!(refusal(maps).cause, YamlErrorKind::TooManyValues);
    assert!(refusal(vec![b'a'; limits::MAX_INPUT_BYTES + 1]).is_too_large());
}

#[test]
fn a_field_is_traced_to_its_line() {
    let yaml = "a: 1\n---\nx: &x {items: 0}\nitems:\n- [1, 2]\n- y: *x\n  name:\n    first: b\n";
    let json = "{}\n{\"items\": [\n[1],\n{\"y\": 1,\n\"name\": 2}]}\n{}";
    let key = |name: &str| Step::Key(name.to_owned());
    let path = |last| [key("items"), Step::Index(1), key(last)];
    assert_eq!(line_of(yaml.as_bytes(), 3, &path("name")), 7);
    assert_eq!(line_of(yaml.as_bytes(), 3, &path("absent")), 6);
    assert_eq!(
        line_of(yaml.as_bytes(), 3, &[key("items"), Step::Index(9)]),
        4
    );
    assert_eq!(line_of(json.as_bytes(), 2, &path("name")), 5);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 2_000, ..Config::default() })]

    #[test]
    fn any_text_is_read_or_refused_at_a_line_it_has(
        text in r#"([-?:,\[\]{}#!|>'"%\\ \n\ta1.é]|&a |\*a|<<: |---\n|: |- ){0,30}"#,
    ) {
        if let Err(error) = read_documents(text.as_bytes()) {
            prop_assert!((1..=text.lines().count() + 1).contains(&error.line), "{error}");
        }
    }
}
