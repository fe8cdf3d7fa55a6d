% Writes a struct, cell, string, logical, number or matrix as msgpack. A matrix goes row by row.
function bytes = msgpack_write(value)
  if ischar(value)
    bytes = [219, big_endian(uint32(numel(value))), uint8(value)];
  elseif isstruct(value)
    bytes = [223, big_endian(uint32(numfields(value)))];
    for [item, key] = value
      bytes = [bytes, msgpack_write(key), msgpack_write(item)];
    end
  elseif iscell(value)
    items = cellfun(@msgpack_write, value, "UniformOutput", false);
    bytes = [221, big_endian(uint32(numel(value))), items{:}];
  elseif isempty(value)
    bytes = uint8(192);
  elseif !isscalar(value)
    % Octave stores by column, so the transpose lists the elements in row-major order.
    bytes = msgpack_write(num2cell(value.'(:)));
  elseif islogical(value)
    bytes = uint8(194 + value);
  else
    bytes = [203, big_endian(double(value))];
  end
end

function bytes = big_endian(value)
  bytes = typecast(value, "uint8")(end:-1:1);
end
