//! Pulsar's frames on a socket.

use std::io;

use bytes::{Bytes, BytesMut};
use magnetar_proto::pb::BaseCommand;
use magnetar_proto::{Frame, decode_one, encode_command};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub async fn read(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let length = socket.read_u32().await?;
    let mut bytes = length.to_be_bytes().to_vec();
    bytes.resize(4 + length as usize, 0);
    socket.read_exact(&mut bytes[4..]).await?;
    Ok(decode_one(&mut Bytes::from(bytes)).unwrap())
}

pub async fn write(
    socket: &mut (impl AsyncWrite + Unpin),
    command: &BaseCommand,
) -> io::Result<()> {
    let mut bytes = BytesMut::new();
    encode_command(&mut bytes, command).unwrap();
    socket.write_all(&bytes).await
}
