//! Common mistakes give messages that name the cause and the cure.
//! `TRYBUILD=overwrite cargo test --test compile_errors` writes them anew.

#[test]
fn messages_name_the_cause_and_the_cure() {
    trybuild::TestCases::new().compile_fail("tests/mistakes/*.rs");
}
