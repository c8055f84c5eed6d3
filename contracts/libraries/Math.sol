// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// @title Math
/// @notice Small sums on whole numbers.
library Math {
    /// @notice The lesser.
    function min(uint256 a, uint256 b) internal pure returns (uint256) {
        return a < b ? a : b;
    }

    /// @notice The greater.
    function max(uint256 a, uint256 b) internal pure returns (uint256) {
        return a > b ? a : b;
    }

    /// @notice Rounds up.
    function divUp(uint256 a, uint256 b) internal pure returns (uint256) {
        return (a + b - 1) / b;
    }

    /// @notice By how much a exceeds b, if it does.
    function excess(uint256 a, uint256 b) internal pure returns (uint256) {
        return a > b ? a - b : 0;
    }
}
