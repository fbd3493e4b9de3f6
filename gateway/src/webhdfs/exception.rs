//! Errors as `RemoteException`s. Java clients rebuild the class by name; others go by the status.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use proto::namespace::Resource;
use proto::{Error, PathFault};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    AccessControl,
    AlreadyBeingCreated,
    FileAlreadyExists,
    FileNotFound,
    IllegalArgument,
    InvalidPath,
    Io,
    ParentNotDirectory,
    PathIsNotEmptyDirectory,
    NamesQuotaExceeded,
    SpaceQuotaExceeded,
    Retriable,
    Security,
}

#[derive(Debug)]
pub(super) struct Exception {
    class: Class,
    message: String,
}

impl Class {
    pub fn with(self, message: impl Display) -> Exception {
        Exception { class: self, message: message.to_string() }
    }

    fn java_name(self) -> &'static str {
        match self {
            Self::AccessControl => "org.apache.hadoop.security.AccessControlException",
            Self::AlreadyBeingCreated => "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException",
            Self::FileAlreadyExists => "org.apache.hadoop.fs.FileAlreadyExistsException",
            Self::FileNotFound => "java.io.FileNotFoundException",
            Self::IllegalArgument => "java.lang.IllegalArgumentException",
            Self::InvalidPath => "org.apache.hadoop.fs.InvalidPathException",
            Self::Io => "java.io.IOException",
            Self::ParentNotDirectory => "org.apache.hadoop.fs.ParentNotDirectoryException",
            Self::PathIsNotEmptyDirectory => "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException",
            Self::NamesQuotaExceeded => "org.apache.hadoop.hdfs.protocol.NSQuotaExceededException",
            Self::SpaceQuotaExceeded => "org.apache.hadoop.hdfs.protocol.DSQuotaExceededException",
            Self::Retriable => "org.apache.hadoop.ipc.RetriableException",
            Self::Security => "java.lang.SecurityException",
        }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::FileNotFound => StatusCode::NOT_FOUND,
            Self::IllegalArgument | Self::InvalidPath => StatusCode::BAD_REQUEST,
            _ => StatusCode::FORBIDDEN,
        }
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let class = match &error {
            Error::Path { path, fault } => match fault {
                PathFault::NotFound => {
                    return Class::FileNotFound.with(format_args!("File does not exist: {path}"));
                }
                PathFault::IsDirectory => {
                    return Class::FileNotFound.with(format_args!("Path is not a file: {path}"));
                }
                PathFault::Exists => Class::FileAlreadyExists,
                PathFault::NotDirectory => Class::ParentNotDirectory,
                PathFault::NotEmpty => Class::PathIsNotEmptyDirectory,
                PathFault::PermissionDenied | PathFault::ReadOnly => Class::AccessControl,
                PathFault::Leased => Class::AlreadyBeingCreated,
                PathFault::TooShort
                | PathFault::NotAbsolute
                | PathFault::NameTooLong
                | PathFault::PathTooLong
                | PathFault::NulInName => Class::IllegalArgument,
                _ => Class::Io,
            },
            Error::BadToken(fault) => {
                let advice = "pass what `dfs token show` prints as the `delegation` parameter";
                return Class::Security.with(format_args!("The token is {fault}; {advice}"));
            }
            Error::OverQuota(quota) => match quota.resource {
                Resource::Names => Class::NamesQuotaExceeded,
                Resource::Space => Class::SpaceQuotaExceeded,
            },
            Error::Forbidden { .. } => Class::AccessControl,
            Error::Invalid { .. } | Error::OverLimit { .. } => Class::IllegalArgument,
            error if error.is_transient() => Class::Retriable,
            _ => Class::Io,
        };
        class.with(error)
    }
}

impl IntoResponse for Exception {
    fn into_response(self) -> Response {
        let name = self.class.java_name();
        let fields =
            json!({ "exception": name.rsplit('.').next(), "javaClassName": name, "message": self.message });
        (self.class.status(), Json(json!({ "RemoteException": fields }))).into_response()
    }
}
