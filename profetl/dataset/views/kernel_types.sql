-- A name of kernels that have no `op_type`, as at profiler level 0, and the type that it spells. A name of no known
-- pattern is its own type.
WITH names AS (
    SELECT DISTINCT name FROM kernels WHERE op_type ISNULL AND name NOTNULL
), leaves AS (
    -- A graph puts a node's scope before its name. Names with spaces are a GPU's C++ signatures.
    SELECT name, CASE WHEN name GLOB '*/*[A-Za-z]*' AND instr(name, ' ') = 0 AND name NOT LIKE '%/'
                      THEN substr(name, length(rtrim(name, replace(name, '/', ''))) + 1) ELSE name END AS leaf
    FROM names
), fields AS (
    SELECT name, leaf, rtrim(leaf, '0123456789') AS stem, substr(leaf, instr(leaf, '_') + 1) || '_' AS from_second
    FROM leaves
), thirds AS (
    SELECT fields.*, substr(from_second, instr(from_second, '_') + 1) AS from_third FROM fields
)
SELECT name, CASE
    -- aclnnMul_TransposeAiCore_Transpose
    WHEN leaf GLOB 'aclnn*_*_[A-Za-z]*' THEN substr(from_third, 1, instr(from_third, '_') - 1)
    -- aclnnRmsNorm_RmsNorm
    WHEN leaf GLOB 'aclnn*_[A-Za-z]*' THEN substr(from_second, 1, instr(from_second, '_') - 1)
    -- Conv2DBackpropFilter6_MemSet, and atomic_memset-1_271
    WHEN leaf GLOB '*_MemSet' OR leaf GLOB 'atomic_memset*' THEN 'MemSet'
    -- trans_TransData_12
    WHEN stem GLOB 'trans_?*_' THEN substr(from_second, 1, instr(from_second, '_') - 1)
    -- Default/network/Cast-op271
    WHEN stem GLOB '?*-op' THEN substr(stem, 1, length(stem) - 3)
    -- Add_ee98c6628030785f610b924ab1557b31_high_performance_210000000
    WHEN instr(from_second, '_') = 33 AND ltrim(from_second, '0123456789abcdef') GLOB '_*' AND leaf GLOB '?*_*'
        THEN substr(leaf, 1, instr(leaf, '_') - 1)
    -- Conv2D12, and MaxPoolWithArgmaxV114, whose version keeps its digit
    WHEN leaf GLOB '[A-Z]*[a-z]*' AND instr(leaf, '_') + instr(leaf, ' ') = 0
        THEN substr(leaf, 1, length(stem) + CASE WHEN stem GLOB '*V' THEN 1 ELSE 0 END)
    ELSE leaf
END AS kernel_type
FROM thirds
