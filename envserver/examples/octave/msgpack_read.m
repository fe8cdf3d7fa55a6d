% Reads the msgpack value that starts at bytes(at), and says where the next one starts.
% Maps become structs, lists become cells, and all numbers become doubles.
function [value, at] = msgpack_read(bytes, at)
  tag = double(bytes(at++));
  if tag < 128 || tag >= 224
    value = tag - 256 * (tag >= 224);
  elseif tag < 192
    [value, at] = sized(bytes, at, 1 + (tag >= 144) + (tag >= 160), mod(tag, 16 + 16 * (tag >= 160)));
  elseif tag == 192
    value = [];
  elseif tag == 194 || tag == 195
    value = tag == 195;
  elseif tag >= 202 && tag <= 211
    types = {"single", "double", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"};
    [value, at] = number(bytes, at, types{tag - 201});
  elseif tag >= 217
    [count, at] = number(bytes, at, {"uint8", "uint16", "uint32", "uint16", "uint32", "uint16", "uint32"}{tag - 216});
    [value, at] = sized(bytes, at, [3, 3, 3, 2, 2, 1, 1](tag - 216), count);
  else
    error("Unsupported msgpack type %d.", tag);
  end
end

function [value, at] = number(bytes, at, type)
  width = sizeof(zeros(1, type));
  value = double(typecast(bytes(at + width - 1:-1:at), type));
  at += width;
end

% kind is 1 for a map, 2 for a list and 3 for a string.
function [value, at] = sized(bytes, at, kind, count)
  if kind == 3
    value = char(bytes(at:at + count - 1));
    at += count;
  elseif kind == 2
    value = {};
    for item = 1:count
      [value{item}, at] = msgpack_read(bytes, at);
    end
  else
    value = struct();
    for item = 1:count
      [key, at] = msgpack_read(bytes, at);
      [value.(key), at] = msgpack_read(bytes, at);
    end
  end
end
