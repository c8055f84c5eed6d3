// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// @title Sets
/// @notice Sets of members, as bitmaps of their ids.
library Sets {
    uint256 private constant _ALL = type(uint256).max;
    uint256 private constant _LANES = _ALL / 0xffff; // 1 in every 16 bits

    function only(uint256 id) internal pure returns (uint256) {
        return 1 << id;
    }

    function has(uint256 set, uint256 id) internal pure returns (bool) {
        return (set >> id) & 1 != 0;
    }

    /// @notice Adds neighbouring bits, then pairs, nibbles and bytes; the product gathers the 16 subtotals.
    function size(uint256 set) internal pure returns (uint256) {
        unchecked {
            set -= (set >> 1) & (_ALL / 3);
            set = (set & (_ALL / 5)) + ((set >> 2) & (_ALL / 5));
            set = (set + (set >> 4)) & (_ALL / 17);
            set = (set + (set >> 8)) & (_ALL / 257);
            return (set * _LANES) >> 240;
        }
    }

    function majority(uint256 set) internal pure returns (uint256) {
        return size(set) / 2 + 1;
    }

    function ids(uint256 set) internal pure returns (uint256[] memory list) {
        list = new uint256[](size(set));
        uint256 found = 0;
        unchecked {
            for (uint256 id = 0; found < list.length; ++id) {
                if (has(set, id)) list[found++] = id;
            }
        }
    }
}
