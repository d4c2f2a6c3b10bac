//! The protos' own descriptions, by which any message becomes JSON and back.

use std::sync::LazyLock;

use foldhash::HashMap;
use kindred_proto::v1::KeyScope;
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

pub struct Method {
    pub descriptor: MethodDescriptor,
    /// A key needs one of these, as the method's option `key_scope` declares.
    pub scopes: Vec<KeyScope>,
}

impl Method {
    fn new(descriptor: MethodDescriptor) -> Self {
        let options = descriptor.options();
        let declared = POOL.get_extension_by_name("kindred.v1.key_scope").map(|option| options.get_extension(&option));
        let values = declared.as_ref().and_then(|declared| declared.as_list()).unwrap_or_default();
        let scopes = values.iter().filter_map(|value| value.as_enum_number()?.try_into().ok()).collect();
        Self { descriptor, scopes }
    }
}

/// The method at a path such as `/kindred.v1.DataService/GetStats`.
pub fn method(path: &str) -> Option<&'static Method> {
    static BY_PATH: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
        let all = POOL.services().flat_map(|service| service.methods().collect::<Vec<_>>());
        all.map(|one| (format!("/{}/{}", one.parent_service().full_name(), one.name()), Method::new(one))).collect()
    });
    BY_PATH.get(path)
}

pub fn service_names() -> impl Iterator<Item = String> {
    POOL.services().map(|service| service.full_name().into())
}
