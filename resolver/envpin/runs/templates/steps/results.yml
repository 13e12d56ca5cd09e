- uses: @UPLOAD@
  if: ${{ !cancelled() }}
  with:
    name: results-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
    path: ${{ runner.temp }}/results
