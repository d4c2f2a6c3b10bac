//! Kindred's gRPC interface, generated from the files under `kindred/v1`.

mod codec;

pub use codec::Codec;

pub mod v1 {
    #![allow(clippy::all, reason = "generated")]
    tonic::include_proto!("kindred.v1");
}

/// The encoded `FileDescriptorSet` of the protos and their imports, with comments and options.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
