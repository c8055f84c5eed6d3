// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {ILedger} from "./ILedger.sol";
import {BandPricing} from "./libraries/BandPricing.sol";
import {MatchPricing} from "./libraries/MatchPricing.sol";
import {Sets} from "./libraries/Sets.sol";
import {Book, Market, SCALE, Terms, Trade} from "./Types.sol";

/// @title The markets' arithmetic
/// @notice Each ledger creates its own, since one contract can't hold all the code. It changes nothing, and
/// nodes check its results as they check the ledger's.
contract Pricer {
    using Sets for uint256;

    Terms private _terms;

    constructor(Terms memory terms) {
        require(_areSound(terms.market, terms.prices), ILedger.BadTerms());
        _terms = terms;
    }

    /// @notice The terms' `prices`, which the ledger's `terms()` leaves out.
    function prices() external view returns (uint32[] memory) {
        return _terms.prices;
    }

    /// @notice The opening balances of newly trusted members.
    function endow(Book calldata book, uint256[] calldata newcomers) external view returns (uint256[] memory minted) {
        Terms memory terms = _terms;
        if (terms.market == Market.Bands) return BandPricing.endow(terms, book, newcomers);
        if (terms.market == Market.Match) return MatchPricing.endow(terms, book, newcomers);
        minted = new uint256[](newcomers.length);
        for (uint256 i = 0; i < newcomers.length; ++i) {
            if (terms.market == Market.Pairwise) {
                minted[i] = ((book.trusted.size() - 1) * book.members[newcomers[i]].sharing * terms.parameters) / SCALE;
            } else if (terms.prices.length != 0) {
                minted[i] = terms.prices[0];
            }
        }
    }

    /// @notice The tier whose model a roster trains, which is 0 but in the match market, and each member's trade.
    /// @dev The ledger prices the pairwise market itself, and adds the open market's payments.
    function quote(
        Book calldata book,
        uint256[] calldata roster
    ) external view returns (uint8 tier, Trade[] memory trades) {
        Terms memory terms = _terms;
        trades = new Trade[](roster.length);
        if (terms.market == Market.Match) return (MatchPricing.quote(terms, book, roster, trades), trades);
        BandPricing.offer(book, roster, trades);
        if (terms.market == Market.Bands) BandPricing.quote(terms, book, roster, trades);
    }

    function _areSound(Market market, uint32[] memory figures) private pure returns (bool) {
        if (market == Market.Bands) return BandPricing.areSound(figures);
        if (market == Market.Match) return MatchPricing.areSound(figures);
        return figures.length <= (market == Market.Open ? 1 : 0);
    }
}
