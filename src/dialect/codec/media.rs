//! Where an image or a document is.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Part;
use crate::json::{Escaped, Node, Value};

pub enum Media<'a> {
    Url(Escaped<'a>),
    Base64 { media_type: String, data: Escaped<'a> },
}

impl<'a> Media<'a> {
    /// From a web address or a `data:` URL.
    pub fn of_url(url: Node<'a>) -> Self {
        let url = Escaped::of(url);
        let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(b','));
        match inline.filter(|(header, _)| header.ends_with(";base64")) {
            Some((header, data)) => {
                Self::Base64 { media_type: header.split(';').next().unwrap_or_default().to_ascii_lowercase(), data }
            }
            None => Self::Url(url),
        }
    }

    /// From OpenAI's `file_data`, which may be bare base64.
    pub fn of_file_data(data: Node<'a>) -> Self {
        match Self::of_url(data) {
            Self::Url(data) if data.strip_prefix("http").is_none() => {
                Self::Base64 { media_type: "application/pdf".into(), data }
            }
            media => media,
        }
    }

    /// A document of plain text becomes text, which every model reads.
    pub fn into_document(self, name: Node<'a>) -> Part<'a> {
        let name = Escaped::of(name);
        if let Self::Base64 { media_type, data } = &self
            && (media_type.starts_with("text/") || media_type == "application/json")
            && let Some(text) =
                BASE64_STANDARD.decode(&*data.text()).ok().and_then(|bytes| String::from_utf8(bytes).ok())
        {
            return Part::Text(Escaped::join([&name, &Escaped::from_text(&text)], "\n\n"));
        }
        Part::Document { media: self, name }
    }

    /// OpenAI refuses a file that has no name.
    pub fn file_name<'n>(name: &Escaped<'n>) -> Escaped<'n> {
        if name.is_empty() { Escaped::from_text("document.pdf") } else { name.clone() }
    }
}

/// Writes the media as a URL, which is a `data:` URL for base64.
impl Value for Media<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Url(url) => url.write(out),
            Self::Base64 { media_type, data } => {
                [&Escaped::from_text(&format!("data:{media_type};base64,")), data].write(out)
            }
        }
    }
}
