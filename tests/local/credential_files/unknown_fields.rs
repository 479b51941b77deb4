//! A typed refresh of a file that holds more than the type does.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::Sandbox;

#[derive(Serialize, Deserialize)]
struct Account {
    #[serde(alias = "accessToken")]
    access_token: String,
    refresh_token: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

/// The file's text after a refresh of the account that `account_in` picks.
fn refreshed<T: Serialize + DeserializeOwned>(
    text: &str,
    account_in: fn(&mut T) -> &mut Account,
) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("token.json", text);
    let rotate = |old: Option<T>| {
        let mut value = old.unwrap();
        let account = account_in(&mut value);
        let next = sandbox.issuer().spend(&account.refresh_token)?;
        *account = Account {
            access_token: format!("a{next}"),
            refresh_token: format!("r{next}"),
            hint: None,
        };
        Ok::<_, String>(value)
    };
    let refresh = sandbox.lease("l").request().refresh().file(sandbox.path("token.json"));
    refresh.get(|_| false, rotate).unwrap();
    sandbox.read("token.json")
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn other_fields_are_kept_at_every_depth_but_the_old_tokens_expiry_is_not() {
    #[derive(Serialize, Deserialize)]
    struct File {
        work: Account,
    }
    let home = json!({ "access_token": "h", "expires_at": 5 });
    let old = json!({ "home": home, "theme": "dark", "work": {
        "access_token": "a1", "refresh_token": "r1", "hint": "h", "scope": "all",
        "expires_at": 1, "expiresIn": 9, "refresh_expires_in": 9, "registrationExpiresAt": 7,
    }});
    let work = json!({ "access_token": "a2", "refresh_token": "r2", "scope": "all", "registrationExpiresAt": 7 });
    let new = refreshed(&old.to_string(), |file: &mut File| &mut file.work);
    assert_eq!(parse(&new), json!({ "home": home, "theme": "dark", "work": work }));
}

#[test]
fn the_elements_of_a_list_keep_their_own_fields() {
    let old = json!([
        { "access_token": "x", "refresh_token": "y", "user": "ann", "expiry": 5 },
        { "access_token": "a1", "refresh_token": "r1", "user": "bob", "expiry": 1 },
    ]);
    let new = refreshed(&old.to_string(), |list: &mut Vec<Account>| &mut list[1]);
    assert_eq!(
        parse(&new),
        json!([old[0], { "access_token": "a2", "refresh_token": "r2", "user": "bob" }])
    );
}

#[test]
fn a_field_read_under_an_alias_is_replaced_and_a_long_number_stays_as_written() {
    let old = r#"{"accessToken":"a1","refresh_token":"r1","id":123456789012345678901234567890}"#;
    let new = r#"{"access_token":"a2","id":123456789012345678901234567890,"refresh_token":"r2"}"#;
    assert_eq!(refreshed(old, |account: &mut Account| account), new);
}
