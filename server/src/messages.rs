//! The protos' own descriptions, by which any message becomes JSON and back.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(kindred_proto::DESCRIPTORS).unwrap_or_default());

fn descriptor<M: prost::Name>() -> anyhow::Result<MessageDescriptor> {
    POOL.get_message_by_name(&M::full_name()).ok_or_else(|| anyhow::anyhow!("unknown message {}", M::NAME))
}

/// A message as the CLI prints it: every field, under its name in the proto, with counts as numbers.
pub fn to_json<M: Message + prost::Name>(message: &M) -> anyhow::Result<serde_json::Value> {
    let descriptor = descriptor::<M>()?;
    let options =
        SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false).use_proto_field_name(true);
    let mut text = serde_json::Serializer::new(Vec::new());
    // By way of text, which keeps a 32-bit score as short as it is.
    DynamicMessage::decode(descriptor, &*message.encode_to_vec())?.serialize_with_options(&mut text, &options)?;
    Ok(serde_json::from_slice(&text.into_inner())?)
}

/// The message whose fields `value` has, under the same names.
pub fn from_fields<M: Message + prost::Name + Default>(
    value: &impl serde::Serialize,
) -> kindred_feature_store::Result<M> {
    let convert = || -> anyhow::Result<M> {
        Ok(DynamicMessage::deserialize(descriptor::<M>()?, serde_json::to_value(value)?)?.transcode_to()?)
    };
    convert().map_err(|error| kindred_feature_store::Error::invalid(M::NAME, error))
}

/// The method at a path such as `/kindred.v1.DataService/GetStats`.
pub fn method(path: &str) -> Option<MethodDescriptor> {
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    POOL.get_service_by_name(service)?.methods().find(|method| method.name() == name)
}

pub fn service_names() -> impl Iterator<Item = String> {
    POOL.services().map(|service| service.full_name().into())
}
