-- A row of `kernels`, with `kernel_type`: its `op_type`, else the type in its name, else `unnamed`.
SELECT k.*, c.capture, coalesce(k.op_type, t.kernel_type, 'unnamed') AS kernel_type
FROM kernels AS k
JOIN cards AS c ON c.card = k.card
LEFT JOIN kernel_types AS t ON t.name = k.name
