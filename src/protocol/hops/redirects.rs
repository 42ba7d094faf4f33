//! The redirects that a call with a context may follow.

use reqwest::Url;
use reqwest::redirect::Policy;

use crate::protocol::options::Options;

pub(crate) fn policy(options: Options) -> Policy {
    let is_named = move |url: &Url| {
        let host = url.authority().rsplit('@').next().unwrap_or_default();
        options.names(host, url.scheme() == "https") == Some(true)
    };
    Policy::custom(move |attempt| {
        if attempt.previous().first().is_some_and(&is_named) && !is_named(attempt.url()) {
            attempt.stop()
        } else {
            Policy::default().redirect(attempt)
        }
    })
}
