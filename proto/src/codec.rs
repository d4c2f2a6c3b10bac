//! Protobuf, with a bound on a message's entries.

use std::marker::PhantomData;

use prost::Message;
use prost::bytes::Buf;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder};
use tonic_prost::{ProstDecoder, ProstEncoder};

/// An empty entry takes two bytes in a message and hundreds in memory, so a batch far past its limit must be refused
/// before it is decoded. Each call has a lower limit of its own.
const MOST_ENTRIES: usize = 1_000_000;

pub struct Codec<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Codec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> tonic::codec::Codec for Codec<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = BoundedDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self::Decoder {
        BoundedDecoder(ProstDecoder::new(BufferSettings::default()))
    }
}

pub struct BoundedDecoder<M>(ProstDecoder<M>);

impl<M: Message + Default> Decoder for BoundedDecoder<M> {
    type Item = M;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<M>, Status> {
        let mut bytes = buffer.chunk();
        let mut entries = std::iter::from_fn(|| {
            let (tag, wire_type) = decode_key(&mut bytes).ok()?;
            skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()
        });
        if buffer.remaining() > MOST_ENTRIES && entries.nth(MOST_ENTRIES).is_some() {
            let cause = format!("the message has over {MOST_ENTRIES} entries, which is past the limit of any call");
            return Err(Status::invalid_argument(cause));
        }
        self.0.decode(buffer)
    }
}
