//! What the user says about a bucket.

#[derive(Clone, Default, PartialEq, Eq)]
pub struct S3Settings {
    pub bucket: String,
    pub prefix: String,
    /// Such as `https://host:9000`. Empty for AWS.
    pub endpoint: String,
    /// Empty for `us-east-1`.
    pub region: String,
    /// Trusted beside the public authorities.
    pub ca_pem: Option<String>,
    /// Such as `http://user:password@host:3128`. The environment's is never used.
    pub proxy: Option<String>,
    pub access_key: String,
    pub secret_key: String,
    pub session_token: Option<String>,
}

impl S3Settings {
    /// Without the line ends that files and Secrets bring, and with the defaults.
    pub(super) fn tidied(self) -> Self {
        let given =
            |text: Option<String>| Some(text?.trim().to_owned()).filter(|text| !text.is_empty());
        Self {
            bucket: self.bucket.trim().into(),
            prefix: self.prefix.trim_matches('/').into(),
            endpoint: self.endpoint.trim().into(),
            region: given(Some(self.region)).unwrap_or("us-east-1".into()),
            ca_pem: given(self.ca_pem),
            proxy: given(self.proxy),
            access_key: self.access_key.trim().into(),
            secret_key: self.secret_key.trim().into(),
            session_token: given(self.session_token),
        }
    }

    /// Another program's words, fit for a message. They may quote the request.
    pub(super) fn quote(&self, text: &str) -> String {
        let secrets = [&self.secret_key, &self.access_key].into_iter();
        let secrets = self.session_token.iter().chain(&self.proxy).chain(secrets);
        let clean = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        let printable = clean.chars().filter(|character| !character.is_control());
        printable.take(200).collect()
    }
}
