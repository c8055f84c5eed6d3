// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// @title Bytes
/// @notice Reads byte strings by the word.
library Bytes {
    /// @notice The 32 bytes from `offset`, with zeros past the end: padding in calldata is the sender's to choose.
    function wordAt(bytes calldata data, uint256 offset) internal pure returns (uint256) {
        return offset < data.length ? uint256(bytes32(data[offset:])) : 0;
    }
}
